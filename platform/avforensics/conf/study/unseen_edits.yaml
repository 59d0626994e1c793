# @package _global_
output: outputs/unseen_edits
study:
  _target_: avforensics.studies.unseen_edits.UnseenEdits
  held_out: null # words of the categories; by default those of griffin and video that the data set has
  without: [rephase, soften]
  forged: ["audio:splice", "audio:buzz", "audio:whisper", "video:paste", "video:low_rank", "video:puppet", "audio:splice+video:paste"]
  max_clips: 300
