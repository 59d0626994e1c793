"""Per frame and stream: whether it is forged, whether a forgery starts or ends, and how the streams agree."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avforensics.methods.fused.synchrony import (
    N_NEAR,
    SYNC_WIDTH,
    constant_offset,
    delays_of,
    near_zero,
    speech_of,
)
from avforensics.nn.delays import recentre
from avforensics.nn.face import FaceEncoder, FaceSettings
from avforensics.nn.frames import TimeConv, TimeNorm, masked_mean, masked_median
from avforensics.nn.speech import SpeechSettings

DILATIONS = (1, 2, 4, 8, 1)  # together they reach 16 frames to each side
DROPOUT = 0.1
PRIOR_LOGITS = (-2.0, -4.0, -4.0)  # about how often a frame is forged, and is a start or an end
WHOLE_PRIOR_LOGIT = -3.0


class Head(nn.Module):
    """One stream's evidence: relative to the rest of the clip, which holds for any speaker, and absolute."""

    def __init__(self, n_in: int, width: int) -> None:
        super().__init__()
        self.relative = nn.Sequential(nn.Dropout(DROPOUT), nn.Linear(n_in, width), TimeNorm(width))
        self.absolute = nn.Sequential(
            nn.Dropout(DROPOUT), nn.Linear(n_in, width), TimeNorm(width), nn.ReLU(), nn.Linear(width, 1)
        )
        self.to_sync = TimeConv(width, SYNC_WIDTH, 2)
        self.join = nn.Linear(1 + 2 * N_NEAR, width)
        nn.init.zeros_(self.join.weight)
        self.convs = nn.ModuleList(TimeConv(width, width, dilation=dilation) for dilation in DILATIONS)
        self.norms = nn.ModuleList(TimeNorm(width) for _ in DILATIONS)
        self.out = nn.Linear(width, 3)

    def forward(self, relative: Tensor, others: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """The last features, and the logits `[B, T, 3]` that `nn.segments` reads."""
        hidden = relative + self.join(others)
        for conv, norm in zip(self.convs, self.norms, strict=True):
            hidden = hidden + F.dropout(norm(conv(hidden, mask)).relu(), DROPOUT, self.training)
        return hidden, self.out(hidden).float() / 2 + hidden.new_tensor(PRIOR_LOGITS, dtype=torch.float32)


class Network(nn.Module):
    def __init__(self, face: FaceSettings, speech: SpeechSettings, width: int) -> None:
        super().__init__()
        self.face, self.speech = FaceEncoder(face), speech.build()
        self.video, self.audio = Head(self.face.n_out, width), Head(self.speech.n_out, width)
        # From a clip's mean absolute logit to the logit that it is forged throughout.
        self.whole_scale = nn.Parameter(torch.tensor([2.0, 2.0]))
        self.whole_bias = nn.Parameter(torch.zeros(2))

    def forward(self, grey: Tensor, audio: Tensor, mask: Tensor, draws: Tensor | None) -> dict[str, Tensor]:
        """`features`, `logits` and `absolute` are by frame and stream; `delays` and `offset` are not."""
        heads, seen = (self.video, self.audio), [self.face(grey, mask, draws), self.speech(audio, mask)]
        # Padding gets the median too. It is far from any face, and would swamp the batch statistics.
        medians = [masked_median(x, mask) for x in seen]
        seen = [x.where(mask[..., None], median) for x, median in zip(seen, medians, strict=True)]
        relative = [head.relative(x - m) for head, x, m in zip(heads, seen, medians, strict=True)]
        absolute = [head.absolute(x).float() + PRIOR_LOGITS[0] for head, x in zip(heads, seen, strict=True)]
        lips, voice = (
            F.normalize(head.to_sync(F.gelu(x), mask).float(), dim=2) * mask[..., None]
            for head, x in zip(heads, relative, strict=True)
        )
        delays, offsets = delays_of(lips, voice, mask), mask.new_zeros(len(mask), dtype=torch.long)
        if not self.training:  # sound that is early or late throughout is a fault of the recording
            offsets = constant_offset(delays, speech_of(audio, mask), mask)
        near = near_zero(delays := recentre(delays, offsets))
        near = torch.cat([near, near - masked_mean(near, mask)], 2).detach()
        judged = [
            head(x, torch.cat([own.detach().sigmoid(), near], 2), mask)
            for head, x, own in zip(heads, relative, absolute, strict=True)
        ]
        features, logits = (torch.stack(parts, 2) for parts in zip(*judged, strict=True))
        return {
            "features": features,
            "logits": logits,
            "absolute": torch.cat(absolute, 2),
            "delays": delays,
            "offset": offsets[:, None].expand_as(mask),
        }

    def whole_logits(self, absolute: Tensor, mask: Tensor) -> Tensor:
        """`[B, 2]`, that each stream is forged from end to end."""
        return (
            (masked_mean(absolute, mask)[:, 0] - PRIOR_LOGITS[0]) * self.whole_scale
            + self.whole_bias
            + WHOLE_PRIOR_LOGIT
        )
