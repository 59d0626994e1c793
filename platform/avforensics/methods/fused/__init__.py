"""Localization from clip labels that holds on unseen edits: both papers' signals in one network.

Real clips are edited on the fly, which gives exact labels of many kinds, and teach audio-visual synchrony.
Forged clips teach their own traces, through their best window and then through the model's own pseudo labels.
"""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from avforensics.errors import InputError
from avforensics.methods.base import STREAMS, Batch, Detections, Model, Schedule, Shapes, Stage
from avforensics.methods.frames import masked_mean, reach_of_runs, windowed
from avforensics.methods.fused import pictures, sounds
from avforensics.methods.fused.draws import Draws
from avforensics.methods.fused.edits import Edits, is_speech
from avforensics.methods.fused.network import MAX_DELAY, Network, level_of
from avforensics.methods.fused.offsets import aligned, constant_offset, restored
from avforensics.methods.fused.voices import retime
from avforensics.methods.gem_tfl.classifier import Pooling
from avforensics.methods.pyramid import Points, Pyramid
from avforensics.timeline import FRAME_S, SAMPLES_PER_FRAME

WINDOW_FRAMES, CONTEXT_FRAMES = 300, 25  # a frame is compared with the 12 s round it
BEST_WINDOW = Pooling("window", 5)
SELF_LABEL_FROM = 0.25  # share of training after which the forged clips' pseudo labels count


@dataclass(frozen=True)
class Fused(Stage):
    name: ClassVar[str] = "fused"
    heavy: ClassVar[bool] = True

    width: int
    schedule: Schedule
    edits: Edits
    degraded: float = 0.35  # share of the clips whose pictures, and whose sound, are spoiled in training
    retimed: float = 0.4  # share of the clips that are played at another speed
    sync_weight: float = 0.5
    levels: int = 4

    def stages(self) -> tuple[Stage, ...]:
        return (self,)

    def inputs(self) -> tuple[str, ...]:
        return STREAMS

    def training(self) -> Schedule:
        return self.schedule

    def build(self, shapes: Shapes) -> Model:
        if shapes["audio"] != (SAMPLES_PER_FRAME,) or len(shapes["visual"]) != 3:
            raise InputError("method=fused edits pixels and samples: it needs visual=cpu and audio=waveform")
        return FusedModel(self, shapes)


class FusedModel(Model):
    def __init__(self, settings: Fused, shapes: Shapes) -> None:
        super().__init__()
        self.settings = settings
        self.network = Network(shapes["visual"], settings.width)
        self.pyramid = Pyramid(settings.width + 2, settings.width, settings.levels)

    def forward(self, batch: Batch) -> tuple[dict[str, Tensor], Points]:
        def per_frame(part: Batch) -> dict[str, Tensor]:
            return self.network(
                part.streams["visual"][..., 0], part.streams["audio"].float(), part.mask, part.draws
            )

        found = windowed(per_frame, batch, WINDOW_FRAMES, CONTEXT_FRAMES)
        evidence = torch.cat([found["features"], 4 * found["logits"].detach().sigmoid()], 2)
        return found, self.pyramid(evidence, batch.mask)

    @torch.no_grad()
    def augment(self, batch: Batch) -> tuple[Batch, Tensor]:
        """The batch retimed, edited and spoiled, and `[B, T, 2]`: where pictures and sound were edited."""
        assert batch.labels is not None and batch.draws is not None
        settings, draws = self.settings, Draws(batch.draws[:, 3:])  # the first three are the stem's
        with torch.autocast(batch.lengths.device.type, enabled=False):
            frames, audio = batch.streams["visual"][..., 0].float(), batch.streams["audio"].float()
            real = batch.labels == 0
            batch = replace(
                batch, lengths=retime(frames, audio, batch.lengths, real, settings.retimed, draws)
            )
            edited = settings.edits.apply(frames, audio, batch.lengths, real, draws)
            frames = pictures.spoil(frames, settings.degraded, draws).clamp_(0, 255).round_()
            audio = sounds.spoil(
                audio.flatten(1), level_of(audio, batch.mask), settings.degraded, draws
            ).view_as(audio)
        return replace(batch, streams={"visual": frames[..., None], "audio": audio}), edited

    def loss(self, batch: Batch, progress: float) -> Tensor:
        assert batch.labels is not None
        forged = batch.labels
        batch, edited = self.augment(batch)
        mask = batch.mask
        found, points = self(batch)
        logits, either = found["logits"], found["logits"].logsumexp(2)

        # Real clips: every frame's label is known.
        dense = F.binary_cross_entropy_with_logits(logits, edited.float(), reduction="none").sum(2)
        on_real = 4 * masked_mean(dense, mask)[:, 0]

        # Forged clips: some window is forged, and probably so is whatever else looks it.
        window = BEST_WINDOW.pick(either, batch.lengths)
        on_forged = masked_mean(F.softplus(-either), window)[:, 0]
        likely = F.avg_pool1d((either.detach() > 0).float() * mask, 3, 1, 1) > 0.5
        inside = torch.where(forged[:, None] > 0, (likely | window) & mask, edited.any(2))

        # Whatever is left of either kind is in sync. Only speech can show that.
        speech = F.max_pool1d(_speech(batch).float(), 5, 1, 2) > 0
        untouched = mask & speech & (F.max_pool1d(inside.float(), 5, 1, 2) == 0)
        sync = self.settings.sync_weight * masked_mean(-found["delays"][..., MAX_DELAY], untouched)[:, 0]

        trusted = 1 - forged * (progress < SELF_LABEL_FROM)
        binary = F.binary_cross_entropy_with_logits(
            points.clip_logits, inside.any(1).float(), reduction="none"
        )
        regression = trusted * points.regression_loss(reach_of_runs(inside))
        return (on_real.lerp(on_forged * 0.5, forged) + sync + 0.25 * binary + regression).mean()

    def detect(self, batch: Batch) -> Detections:
        found, points = self(batch)
        offsets = constant_offset(found["delays"], _speech(batch), batch.mask)
        if offsets.any():
            found, points = self(batch := aligned(batch, offsets))
        window = BEST_WINDOW.pick(found["logits"].logsumexp(2), batch.lengths)
        video, audio = masked_mean(found["logits"], window)[:, 0].sigmoid().unbind(1)
        # With the edits, nearly every training clip is forged. This takes the odds back to even.
        share = min(self.settings.edits.share, 0.99)
        points = points._replace(clip_logits=points.clip_logits - math.log((1 + share) / (1 - share)))
        detections = points.detections(batch.lengths, batch.n_frames)
        extras = {"video_forged": video, "audio_forged": audio, "audio_offset_s": offsets * FRAME_S}
        detections = replace(
            detections, extras=extras, delays=found["delays"].exp() * _speech(batch)[..., None]
        )
        return restored(detections, offsets, batch.lengths, audio / (audio + video + 1e-9))


def _speech(batch: Batch) -> Tensor:
    return is_speech(batch.streams["audio"].float().std(2) * batch.mask)
