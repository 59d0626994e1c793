"""The last stage: from per-frame evidence to calibrated frame scores, segments and a clip score."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

import avforensics_kernels as kernels
from avforensics.errors import InputError
from avforensics.methods.base import Batch, Detections, Model, Shapes, Stage
from avforensics.methods.sync_anomaly.delays import MAX_DELAY
from avforensics.timeline import FRAME_S

SLACK_FRAMES = 1  # real footage is often a part of a frame out of sync
SMOOTH_FRAMES = 5
BASELINE_FRAMES = 50  # to each side
MAX_BASELINE = 3.0  # standard deviations: so much of the running median is put down to unfamiliarity
LENGTH_MARGIN = 0.25  # unseen real clips have a heavier tail than those that the models were trained on
FALSE_ALARMS = 0.05  # the share of real clips, like the training ones, that score above one half
THRESHOLDS = (0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 4.0, 5.0)
MAX_SEGMENTS = 100
EULER = 0.5772156649


@dataclass(frozen=True)
class Scoring(Stage):
    name: ClassVar[str] = "scoring"
    real_only: ClassVar[bool] = True

    weights: dict[str, float]  # by stream: a forecast's surprise, the mismatch in `delays`, or `traces`

    def inputs(self) -> tuple[str, ...]:
        return ("speech", "offset", *self.weights)

    def build(self, shapes: Shapes) -> Model:
        return ScoringModel(self)


class ScoringModel(Model):
    """A real clip's highest evidence is taken as Gumbel: `location + scale * (log(speech frames) + G)`."""

    means: Tensor
    deviations: Tensor
    location: Tensor
    scale: Tensor
    usual_size: Tensor  # the training clips' mean log(speech frames)

    def __init__(self, settings: Scoring) -> None:
        super().__init__()
        self.settings = settings
        self.register_buffer("means", torch.zeros(len(settings.weights)))
        self.register_buffer("deviations", torch.ones(len(settings.weights)))
        self.register_buffer("location", torch.tensor(0.0))
        self.register_buffer("scale", torch.tensor(1.0))
        self.register_buffer("usual_size", torch.tensor(0.0))

    def fit(self, batches: Callable[[], Iterator[Batch]]) -> None:
        means, variances = _moments(self._terms(batch)[batch.streams["speech"]] for batch in batches())
        self.means.copy_(means)
        self.deviations.copy_(variances.sqrt())

        def peaks(batch: Batch) -> Tensor:
            n_speech = batch.streams["speech"].sum(1)
            return torch.stack([self.evidence(batch).amax(1), n_speech.log()], 1)[n_speech > 0]

        means, variances = _moments(map(peaks, batches()))
        self.scale.copy_((variances[0] / (variances[1] + math.pi**2 / 6)).sqrt())
        self.location.copy_(means[0] - self.scale * (means[1] + EULER))
        self.usual_size.copy_(means[1])

    def _terms(self, batch: Batch) -> Tensor:
        """`[B, T, terms]`, higher where less like real footage."""
        streams = {name: batch.streams[name].float() for name in self.settings.weights}
        if "delays" in streams:
            in_sync = streams["delays"][..., MAX_DELAY - SLACK_FRAMES : MAX_DELAY + SLACK_FRAMES + 1]
            streams["delays"] = -in_sync.logsumexp(2)
        return torch.stack(list(streams.values()), 2)

    def evidence(self, batch: Batch) -> Tensor:
        """`[B, T]` in standard deviations of real speech, above the running baseline. Zero in silence."""
        speech, weights = batch.streams["speech"], self.means.new_tensor(list(self.settings.weights.values()))
        terms = (self._terms(batch) - self.means) / self.deviations * weights
        # Traces have no baseline to forgive: a clip that shows them throughout is forged throughout.
        is_absolute = terms.new_tensor([name == "traces" for name in self.settings.weights])
        unusual, absolute = (terms * (1 - is_absolute)).sum(2), (terms * is_absolute).sum(2)
        padded = F.pad(unusual.masked_fill(~speech, torch.nan), (BASELINE_FRAMES,) * 2, value=torch.nan)
        baseline = padded.unfold(1, 2 * BASELINE_FRAMES + 1, 1).nanmedian(2).values
        above = torch.where(speech, unusual - baseline.clamp(max=MAX_BASELINE) + absolute, 0)
        return F.avg_pool1d(above, SMOOTH_FRAMES, 1, SMOOTH_FRAMES // 2) * speech

    def detect(self, batch: Batch) -> Detections:
        speech, evidence = batch.streams["speech"], self.evidence(batch)
        n_speech = speech.sum(1, keepdim=True)
        # More speech gives a real clip more chances of a high peak, so the bar rises with its logarithm.
        size = n_speech.clamp(min=1).log()
        bar = size + LENGTH_MARGIN * (size - self.usual_size).relu() - math.log(-math.log(1 - FALSE_ALARMS))

        def calibrated(values: Tensor) -> Tensor:
            logits = (values.double() - self.location) / self.scale - bar
            # Large logits are squeezed, or strong evidence would all round to 1 and lose its order.
            return (2 * (logits / 2).asinh()).sigmoid() * (n_speech > 0)

        frame_scores = calibrated(evidence) * speech
        found = kernels.propose(evidence[..., None], THRESHOLDS, batch.lengths, max_proposals=MAX_SEGMENTS)
        spans, contrasts, counts = kernels.soft_nms(
            found.spans, found.scores, found.counts, 0.25, MAX_SEGMENTS, 0.25
        )
        extras = {
            "audio_offset_s": batch.streams["offset"][:, 0].float() * FRAME_S,
            "speech_s": n_speech[:, 0] * FRAME_S,
        }
        delays = (
            batch.streams["delays"].float().softmax(2) * speech[..., None]
            if "delays" in batch.streams
            else None
        )
        confidences = calibrated(contrasts).float()
        return Detections(
            frame_scores.amax(1), frame_scores.float(), spans, confidences, counts, extras, delays
        )


def _moments(pieces: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
    """Each column's mean and variance over rows that come in pieces `[N, C]`."""
    n, total, squares = 0, torch.tensor(0.0), torch.tensor(0.0)
    for rows in map(Tensor.double, pieces):
        n, total, squares = n + len(rows), total + rows.sum(0), squares + rows.square().sum(0)
    if not n:
        raise InputError("the real training clips hold no speech to calibrate the scores on")
    return total / n, (squares / n - (total / n).square()).clamp(min=1e-6)
