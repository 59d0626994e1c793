"""What the studies share that put altered clips, held in memory, before a trained run."""

import numpy as np

from avforensics import storage
from avforensics.engine.lab import Lab
from avforensics.faces.framing import aligned, box_on, placed, placed_box, poses_of, read_face
from avforensics.features.extract import Sample, extract, view_for
from avforensics.media.clip import Box, Clip
from avforensics.media.decode import apply_view, read_clip
from avforensics.media.mouths import MOUTH
from avforensics.run import Run
from avforensics.training.trial import Trial


def saved_run(trial: Trial) -> str:
    """A finished trial as a run in the cache, where every worker can read it."""
    folder = storage.join(trial.folder, "run")
    trial.save_model(folder)
    return folder


def trained_run(lab: Lab) -> str:
    """The lab's own settings, trained."""
    return saved_run(*lab.complete([lab.plan("train")]))


class Subject:
    """A video decoded whole, with the places in its pictures where a run looks and where the mouth is."""

    def __init__(self, run: Run, path: str, clip: Clip | None = None) -> None:
        view = view_for(run.extractors)
        self.run, self.path, self.is_cropped = run, path, view.faces == "track"
        self.clip = clip or self.read(path)
        self.view = placed(path, view)
        self.faces = poses_of(self.clip.frames, view.face_model) if view.faces == "align" else None

    def read(self, path: str) -> Clip:
        """This or another video, cropped if the run would crop it."""
        return (read_face if self.is_cropped else read_clip)(path)

    def mouth(self) -> Box:
        if self.faces is not None:
            return box_on(self.faces, MOUTH, *self.clip.frames.shape[1:3])
        return MOUTH if self.is_cropped else placed_box(self.path, MOUTH)

    def sample(self, clip: Clip, clean: Sample | None = None, changed: str = "visual") -> Sample:
        """The streams of an altered copy. Given the `clean` clip's, only `changed` is made anew."""
        extractors, span = self.run.extractors, None
        if clean is not None:
            extractors = {changed: extractors[changed]}
            span = clean.start_frame, clean.start_frame + clean.n_frames
        frames = self._viewed(clip, has_moved=clean is None) if "visual" in extractors else clip.frames
        fresh = extract(extractors, [Clip(frames, clip.audio)], device=self.run.device, span=span)
        return Sample((clean.streams if clean else {}) | fresh.streams, fresh.start_frame)

    def _viewed(self, clip: Clip, has_moved: bool) -> np.ndarray:
        """An edit may add or drop frames, so the face is followed anew. A corruption leaves it in place."""
        if self.faces is None:
            return apply_view(clip.frames, self.view)
        is_new = has_moved and clip is not self.clip
        faces = poses_of(clip.frames, self.view.face_model) if is_new else self.faces
        return aligned(clip.frames, faces, self.view)
