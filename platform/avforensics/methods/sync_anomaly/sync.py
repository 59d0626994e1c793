"""Stage 1: the synchronization model, trained on real clips with the curriculum of supplement A.5."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from torch import Tensor
from torch.distributed.nn.functional import all_reduce

from avforensics.errors import InputError
from avforensics.features.log_mel import N_BANDS
from avforensics.methods.base import STREAMS, Batch, Model, Schedule, Shapes, Stage
from avforensics.methods.sync_anomaly import delays
from avforensics.methods.sync_anomaly.network import WINDOW_FRAMES, SyncNetwork
from avforensics.methods.sync_anomaly.paper import PaperNetwork
from avforensics.methods.sync_anomaly.small import SmallNetwork
from avforensics.nn.delays import ABSENT, recentre
from avforensics.nn.frames import masked_mean
from avforensics.timeline import SAMPLES_PER_FRAME

FIRST_DRAW = 7  # the networks' augmentation takes the draws before it


@dataclass(frozen=True)
class Network:
    kind: Literal["small", "paper"]
    width: int  # of a token; the activations have twice as many dimensions

    def __post_init__(self) -> None:
        if self.width < 8 or self.width % 8:
            raise InputError(f"the sync network's width must be a positive multiple of 8, not {self.width}")

    def build(self, shapes: Shapes) -> SyncNetwork:
        has_bands = len(shapes["audio"]) == 2 and shapes["audio"][1] >= N_BANDS
        has_samples = self.kind == "small" and shapes["audio"] == (SAMPLES_PER_FRAME,)
        if len(shapes["visual"]) != 3 or not (has_bands or has_samples):
            raise InputError(f"the sync model reads pixels and log-mel bands, not streams of {dict(shapes)}")
        return (SmallNetwork if self.kind == "small" else PaperNetwork)(self.width, shapes)


@dataclass(frozen=True)
class Curriculum:
    first_share: float  # of the steps: negatives come from other videos. After it, from the same video.
    windows: tuple[int, int]  # taken from each video in the first and in the second phase
    keep_other_videos: bool  # as further negatives in the second phase

    def __post_init__(self) -> None:
        if not 0 <= self.first_share <= 1 or self.windows[0] < 1 or self.windows[1] < 2:
            raise InputError(f"first_share must be in [0, 1], and windows at least [1, 2]: {self}")


@dataclass(frozen=True)
class Sync(Stage):
    name: ClassVar[str] = "sync"
    real_only: ClassVar[bool] = True
    heavy: ClassVar[bool] = True

    network: Network
    curriculum: Curriculum
    schedule: Schedule

    def inputs(self) -> tuple[str, ...]:
        return STREAMS

    def outputs(self) -> tuple[str, ...]:
        return ("delays", "activations", "speech", "offset")

    def training(self) -> Schedule:
        return self.schedule

    def build(self, shapes: Shapes) -> Model:
        return SyncModel(self, shapes)


class SyncModel(Model):
    def __init__(self, settings: Sync, shapes: Shapes) -> None:
        super().__init__()
        self.settings, self.network = settings, settings.network.build(shapes)

    def loss(self, batch: Batch, progress: float) -> Tensor:
        """InfoNCE: each visual window must pick its own audio."""
        curriculum = self.settings.curriculum
        is_first = progress < curriculum.first_share
        at, used = _spread(batch, curriculum.windows[not is_first])
        visual, audio = (self.network.encode(stream, batch, at) for stream in STREAMS)
        if is_first or curriculum.keep_other_videos:
            logits, own = self._against_all(visual, audio, used, same_video=not is_first)
        else:
            logits = self.network.compare(visual, audio).masked_fill(~used[:, None], ABSENT)
            own = torch.arange(at.shape[1], device=at.device).expand_as(at)
        return masked_mean(-logits.log_softmax(2).gather(2, own[..., None]), used).mean()

    def _against_all(
        self, visual: Tensor, audio: Tensor, used: Tensor, same_video: bool
    ) -> tuple[Tensor, Tensor]:
        """Logits `[B, K, N]` against the global batch's N audio windows, and which is each window's own."""
        n_clips, n_windows = self.settings.schedule.batch_size, used.shape[1]
        sounds, mine = _of_all_workers(audio.float(), n_clips)
        allowed = _of_all_workers(used.float(), n_clips)[0].flatten() > 0
        logits = self.network.compare(visual.flatten(0, 1)[None], sounds.flatten(0, 1)[None])
        columns = torch.arange(len(allowed), device=used.device)
        own = columns.view(-1, n_windows)[mine]
        if not same_video:
            is_other = columns // n_windows != own[..., None] // n_windows
            allowed = allowed & (is_other | (columns == own[..., None]))
        return logits.view(*used.shape, -1).masked_fill(~allowed, ABSENT), own

    def emit(self, batch: Batch) -> dict[str, Tensor]:
        """All with the clip's constant offset removed. The softmax of `delays` is S(i, ·)."""
        with self.network.precision(batch.lengths.device):
            visual, audio = (self.network.encode_all(stream, batch) for stream in STREAMS)
            logits = delays.band(self.network, visual, audio, batch.lengths)
        # Windows that pass a clip's end match each other for that reason alone, and nothing else.
        frames = torch.arange(batch.n_frames, device=logits.device)
        whole = (frames >= WINDOW_FRAMES // 2) & (frames < batch.lengths[:, None] - WINDOW_FRAMES // 2)
        speech = delays.speaking(batch.streams["audio"], batch.mask) & whole
        offsets = delays.constant_offset(logits, speech)
        logits = recentre(logits, offsets)
        sounds = delays.advance(audio.float().mean(2), offsets, batch.lengths)
        return {
            "delays": logits,
            "activations": torch.cat([visual.float().mean(2), sounds], 2),
            "speech": delays.advance(speech, offsets, batch.lengths) & whole,
            "offset": offsets[:, None].expand_as(speech).float(),
        }


def _spread(batch: Batch, n_windows: int) -> tuple[Tensor, Tensor]:
    """A random frame from each of K equal parts of a clip, `[B, K]`, and which are not repeats."""
    assert batch.draws is not None
    parts, draws = torch.arange(n_windows, device=batch.lengths.device), batch.draws[:, FIRST_DRAW:].double()
    at = ((parts + draws[:, parts % draws.shape[1]]) * batch.lengths[:, None] / n_windows).long()
    return at, at.diff(dim=1, prepend=at[:, :1] - 1) > 0


def _of_all_workers(values: Tensor, batch_size: int) -> tuple[Tensor, slice]:
    """The global batch's rows, with gradient, and where this worker's lie among them."""
    if not torch.distributed.is_initialized():
        return values, slice(None)
    mine = slice(torch.distributed.get_rank(), None, torch.distributed.get_world_size())
    whole = values.new_zeros(batch_size, *values.shape[1:])
    whole[mine] = values
    return all_reduce(whole), mine
