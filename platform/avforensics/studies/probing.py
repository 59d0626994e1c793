"""What the studies share that put altered clips, held in memory, before a trained run."""

from avforensics import storage
from avforensics.engine.lab import Lab
from avforensics.features.extract import Sample, extract, view_for
from avforensics.media.clip import Clip
from avforensics.media.decode import apply_view
from avforensics.run import Run
from avforensics.training.trial import Trial


def saved_run(lab: Lab, trial: Trial) -> str:
    """A finished trial as a run in the cache, where every worker can read it."""
    folder = storage.join(trial.folder, "run")
    trial.save(lab.data(trial.settings), folder)
    return folder


def trained_run(lab: Lab) -> str:
    """The lab's own settings, trained."""
    return saved_run(lab, *lab.complete([lab.plan("train")]))


def sample_of(run: Run, clip: Clip, clean: Sample | None = None, changed: str = "visual") -> Sample:
    """The streams of a clip decoded whole. Given the `clean` clip's, only `changed` is made anew."""
    if clean is None:
        extractors, span = run.extractors, None
    else:
        extractors, span = (
            {changed: run.extractors[changed]},
            (clean.start_frame, clean.start_frame + clean.n_frames),
        )
    frames = apply_view(clip.frames, view_for(extractors)) if "visual" in extractors else clip.frames
    fresh = extract(extractors, [Clip(frames, clip.audio)], device=run.device, span=span)
    return Sample((clean.streams if clean else {}) | fresh.streams, fresh.start_frame)
