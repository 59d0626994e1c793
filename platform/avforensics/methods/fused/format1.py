"""The network of `fused` runs in format 1. They still predict and scan; new runs never use it."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avforensics.features.log_mel import N_BANDS, STEPS_PER_FRAME
from avforensics.methods.base import STREAMS, Batch, Detections, Model, Shapes, Stage
from avforensics.methods.fused.model import CONTEXT_FRAMES, WINDOW_FRAMES
from avforensics.methods.fused.synchrony import (
    N_NEAR,
    SYNC_WIDTH,
    constant_offset,
    delays_of,
    near_zero,
    speech_of,
)
from avforensics.methods.gem_tfl.classifier import Pooling
from avforensics.methods.pyramid import Pyramid
from avforensics.methods.windows import windowed
from avforensics.nn.frames import TimeConv, along, masked_mean, take
from avforensics.nn.speech import mel_bands
from avforensics.nn.stems import Stem
from avforensics.timeline import FRAME_S


@dataclass(frozen=True)
class FusedFormat1(Stage):
    name: ClassVar[str] = "fused"

    width: int
    levels: int
    edited_share: float  # of the real clips in its training

    def stages(self) -> tuple[Stage, ...]:
        return (self,)

    def inputs(self) -> tuple[str, ...]:
        return STREAMS

    def build(self, shapes: Shapes) -> Model:
        return _Model(self, shapes)


class _Network(nn.Module):
    def __init__(self, picture_shape: tuple[int, ...], width: int) -> None:
        super().__init__()
        self.stems = nn.ModuleList([Stem(picture_shape, width), Stem((STEPS_PER_FRAME, 2 * N_BANDS), width)])
        self.local = nn.ModuleList(TimeConv(2 * width, width) for _ in range(2))
        self.to_sync = nn.ModuleList(TimeConv(width, SYNC_WIDTH, 2) for _ in range(2))
        self.join = nn.Linear(2 * width + SYNC_WIDTH + 2 * N_NEAR, width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.context = nn.ModuleList(TimeConv(width, width, dilation=dilation) for dilation in (1, 2, 4))
        self.head = nn.Linear(width, 2)
        self.own_heads = nn.ModuleList(nn.Linear(width, 1) for _ in range(2))

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        mask = batch.mask
        streams = batch.streams["visual"], mel_bands(batch.streams["audio"].float(), mask)
        seen = [stem(stream, mask) for stem, stream in zip(self.stems, streams, strict=True)]
        own = [
            x + F.gelu(conv(torch.cat([x, x - masked_mean(x, mask)], 2), mask))
            for conv, x in zip(self.local, seen, strict=True)
        ]
        lips, voice = (
            F.normalize(conv(x, mask).float(), dim=2) * mask[..., None]
            for conv, x in zip(self.to_sync, seen, strict=True)
        )
        near = near_zero(delays := delays_of(lips, voice, mask))
        hidden = self.join(torch.cat([*own, 8 * lips * voice, near, near - masked_mean(near, mask)], 2))
        for norm, conv in zip(self.norms, self.context, strict=True):
            hidden = hidden + F.gelu(conv(norm(hidden), mask))
        logits = self.head(hidden) + torch.cat([f(x) for f, x in zip(self.own_heads, own, strict=True)], 2)
        return {"features": hidden.float(), "logits": logits.float() - 3, "delays": delays}


class _Model(Model):
    def __init__(self, settings: FusedFormat1, shapes: Shapes) -> None:
        super().__init__()
        self.network = _Network(shapes["visual"], settings.width)
        self.pyramid = Pyramid(settings.width + 2, settings.width, settings.levels)
        # Its edits made most training clips fake. We subtract that prior, so 0.5 means even odds.
        share = min(settings.edited_share, 0.99)
        self.prior_logit = math.log((1 + share) / (1 - share))

    def detect(self, batch: Batch) -> Detections:
        found = windowed(self.network, batch, WINDOW_FRAMES, CONTEXT_FRAMES)
        offsets = constant_offset(found["delays"], speech_of(batch.streams["audio"], batch.mask), batch.mask)
        if offsets.any():  # this network mixes the streams, so it must see them aligned
            found = windowed(self.network, batch := aligned(batch, offsets), WINDOW_FRAMES, CONTEXT_FRAMES)
        points = self.pyramid(torch.cat([found["features"], 4 * found["logits"].sigmoid()], 2), batch.mask)
        points = points._replace(clip_logits=points.clip_logits - self.prior_logit)
        window = Pooling("window", 5).pick(found["logits"].logsumexp(2), batch.lengths)
        video, audio = masked_mean(found["logits"], window)[:, 0].sigmoid().unbind(1)
        detections = replace(
            points.detections(batch.lengths, batch.n_frames),
            extras={"video_forged": video, "audio_forged": audio, "audio_offset_s": offsets * FRAME_S},
            delays=found["delays"].exp() * speech_of(batch.streams["audio"], batch.mask)[..., None],
        )
        return restored(detections, offsets, batch.lengths, audio / (audio + video + 1e-9))


def aligned(batch: Batch, offsets: Tensor) -> Batch:
    """The stream that comes later loses its first frames, and the other its last."""
    streams = {
        name: _moved(batch.streams[name], lead.clamp(min=0), batch.lengths - offsets.abs())
        for name, lead in (("visual", -offsets), ("audio", offsets))
    }
    return replace(batch, streams=streams, lengths=batch.lengths - offsets.abs())


def restored(found: Detections, offsets: Tensor, lengths: Tensor, in_audio: Tensor) -> Detections:
    """Detections in an `aligned` batch of these `lengths`, at the file's frames.

    `in_audio` is `[B]`: 1 places a clip's segments where their sound is, and 0 where their pictures are.
    """
    lost = (-offsets).clamp(min=0)
    assert found.delays is not None
    return replace(
        found,
        spans=found.spans + (lost + in_audio * offsets)[:, None, None] * (found.confidences > 0)[..., None],
        frame_scores=_moved(found.frame_scores, -lost, lengths + lost),
        delays=_moved(found.delays, -lost, lengths + lost),
    )


def _moved(values: Tensor, lead: Tensor, lengths: Tensor) -> Tensor:
    """`[B, T, ...]`, each clip `lead` frames earlier, and zero before its start and from its length on."""
    frames = torch.arange(values.shape[1], device=values.device)
    source = frames + lead[:, None]
    return take(values, source.clamp(0, len(frames) - 1)) * along(
        (source >= 0) & (frames < lengths[:, None]), values
    )
