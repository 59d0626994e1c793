# @package _global_
output: outputs/unseen_edits
study:
  _target_: avforensics.studies.unseen_edits.UnseenEdits
  held_out: [griffin, video]
  without: [rephase, soften]
  forged: ["audio:splice", "audio:buzz", "audio:whisper", "video:paste", "video:low_rank", "video:puppet", "audio:splice+video:paste"]
  max_clips: 300
