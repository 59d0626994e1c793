"""Drawn heads on a wall, and a run whose behaviour is known: it calls a whitened mouth forged."""

import json
import sys
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache
from types import ModuleType

import av
import numpy as np
import polars as pl
import pytest
import torch

import avforensics_kernels as kernels
from avforensics import calibration
from avforensics.config import compose
from avforensics.media.clip import View
from avforensics.media.decode import apply_view
from avforensics.media.encode import write_clip
from avforensics.media.synthetic import talking_head
from avforensics.methods.base import Detections, Model, Stage
from avforensics.run import Run
from avforensics.run_folder import weights_file
from avforensics.timeline import SAMPLE_RATE
from avforensics.training import weights

IDENTITY = 7  # a drawn face that the cascade finds


class ToyModel(Model):
    def emit(self, batch):
        return {"delays": -(torch.arange(31.0) - 15).abs().expand(*batch.mask.shape, -1) / 2}

    def detect(self, batch):
        mouth = batch.streams["visual"][:, :, 32:46, 32:48].float().mean((2, 3, 4))
        scores = ((mouth - 190) / 20).sigmoid() * batch.mask
        found = kernels.propose(scores[..., None], (0.5,), batch.lengths, max_proposals=10)
        ones = torch.ones(len(scores))
        extras = {"video_forged": ones, "audio_forged": 0 * ones, "audio_offset_s": 0.08 * ones}
        confidences, delays = found.scores.clamp(0, 1), batch.streams["delays"].float().softmax(2)
        return Detections(scores.amax(1), scores, found.spans, confidences, found.counts, extras, delays)


@dataclass(frozen=True)
class Delays(Stage):
    name = "first"

    def inputs(self):
        return ("visual",)

    def outputs(self):
        return ("delays",)

    def build(self, shapes):
        return ToyModel()


@dataclass(frozen=True)
class Toy(Delays):
    name = "last"

    def inputs(self):
        return ("visual", "delays")

    def stages(self):
        return Delays(), self


@cache
def _head(seed, n_frames):
    return talking_head(IDENTITY, seed, n_frames)


@pytest.fixture(scope="session")
def head():
    def make(seed=100, n_frames=75, forged=(0, 0)):
        clip = _head(seed, n_frames)
        frames = clip.frames.copy()
        frames[slice(*forged), 84:106, 48:80] = 255
        return replace(clip, frames=frames)

    return make


@pytest.fixture(scope="session")
def wall():
    def paste(clip, left=150, top=30, onto=None):
        """`left` may give each frame's own place."""
        frames = np.full((clip.n_frames, 180, 320, 3), 90, np.uint8) if onto is None else onto.frames.copy()
        for frame, pixels, x in zip(frames, clip.frames, np.broadcast_to(left, clip.n_frames), strict=True):
            frame[top : top + len(pixels), x : x + len(pixels)] = pixels
        return replace(clip, frames=frames)

    return paste


@pytest.fixture(scope="session")
def film(tmp_path_factory):
    def write(clip, name="video.mp4", rate=25, codecs=("libx264", "aac"), phase=0.0):
        path = tmp_path_factory.mktemp("video") / name
        options = {"preset": "ultrafast", "crf": "16"}
        with av.open(path, "w") as container:
            video = container.add_stream(codecs[0], rate, options if codecs[0] == "libx264" else {})
            video.codec_context.height, video.codec_context.width = clip.frames.shape[1:3]
            audio = container.add_stream(codecs[1], SAMPLE_RATE, layout="mono") if clip.has_audio else None
            for index in range(clip.n_frames * rate // 25):
                pixels = clip.frames[min(int((index + phase) * 25 / rate), clip.n_frames - 1)]
                container.mux(video.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels))))
            container.mux(video.encode(None))
            if audio:
                samples = av.AudioFrame.from_ndarray(clip.audio.astype(np.float32)[None], "fltp", "mono")
                samples.sample_rate, samples.time_base, samples.pts = SAMPLE_RATE, Fraction(1, SAMPLE_RATE), 0
                container.mux(audio.encode(samples) + audio.encode(None))
        return str(path)

    return write


@pytest.fixture(scope="session")
def toy_data(head, tmp_path_factory):
    """Real dev clips of one speaker."""
    folder = tmp_path_factory.mktemp("toy-data")
    paths = [str(folder / f"{seed}.mp4") for seed in range(20)]
    for seed, path in enumerate(paths):
        side = 128 + 8 * (seed % 3)  # resampled or not, as scanned faces are
        write_clip(
            path,
            replace(head(seed), frames=apply_view(head(seed).frames, View(side, side))),
            preset="ultrafast",
        )
    return pl.DataFrame({"id": paths, "path": paths, "split": "dev", "label": 0, "identity": "a"})


@pytest.fixture(scope="session")
def toy(toy_data, tmp_path_factory):
    sys.modules["toy_method"] = module = ModuleType("toy_method")
    module.Toy = Toy
    folder = tmp_path_factory.mktemp("toy-run")
    for stage in Toy().stages():
        weights.save({}, weights_file(str(folder), stage.name))
    config = compose() | {"method": {"_target_": "toy_method.Toy"}}
    description = {"format": 1, "identity": "toy", "generated_data": False, "config": config}
    (folder / "run.json").write_text(json.dumps(description | {"shapes": {"first": {}, "last": {}}}))
    run = Run(str(folder), "cpu")
    calibration.save(run.folder, run.extractors, toy_data, run.predict(toy_data.select("id", "path").rows()))
    return run
