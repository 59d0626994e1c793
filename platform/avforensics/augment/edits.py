"""Dense labels for free: a real clip is remade as a generator might, and stretches of that are spliced in."""

from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from avforensics.augment import audio as sounds
from avforensics.augment import video
from avforensics.augment.draws import Draws, Recipe, apply_one, apply_where
from avforensics.errors import InputError
from avforensics.nn.frames import take
from avforensics.timeline import SAMPLES_PER_FRAME

STREAM_DRAWS = 90
LONG_SHARE = 0.08  # of the edits: their length is drawn up to the clip's
GAP_FRAMES = 3  # between two edits
FAR_FRAMES = 12  # a shift of the sound beyond this is dubbing, not a recording's offset
OTHER_MOUTH, PLAIN_SPLICE = 0.45, 0.04  # shares of the edits that take material from another moment
NEURAL, NEURAL_SHARE = "autoencode", 0.4  # the recipe that a `MelAutoencoder` gives, of the edits to sound
IN_PLACE = 0.7  # share of the remade sound that stays where it was


@dataclass(frozen=True)
class Edits:
    share: float = 0.8  # of the real clips whose pictures are edited, and of those whose sound is
    min_frames: int = 5
    max_frames: int = 25
    whole: float = 0.12  # share of the edits that run from end to end
    without: tuple[str, ...] = ()  # recipes to leave out

    def __post_init__(self) -> None:
        known = [NEURAL, *sounds.REMAKES, *video.REMAKES]
        if unknown := set(self.without) - set(known):
            raise InputError(f"no recipe named {unknown.pop()!r}; there are: {', '.join(known)}")
        if not (0 <= self.share <= 1 and 0 <= self.whole <= 1 and 1 <= self.min_frames <= self.max_frames):
            raise InputError(f"share and whole must lie in [0, 1], and min_frames in [1, max_frames]: {self}")

    def apply(
        self, frames: Tensor, audio: Tensor, lengths: Tensor, real: Tensor, neural: Recipe, draws: Draws
    ) -> Tensor:
        """Edit `[B, T, H, W]` and `[B, T, samples]` in place. Gives `[B, 2, T]`: where each was edited."""
        edited = torch.zeros(len(audio), 2, audio.shape[1], dtype=torch.bool, device=audio.device)
        loudness = audio.std(2)
        can_edit = real & (lengths >= 4 * self.min_frames)
        streams = (
            (frames, partial(self._edit_frames), can_edit),
            (audio, partial(self._edit_audio, neural), can_edit & loudness.any(1)),
        )
        for stream, (values, edit, allowed) in enumerate(streams):
            rows = (allowed & draws.chance(self.share)).nonzero()[:, 0]
            own = draws.split(STREAM_DRAWS, rows)
            if len(rows):
                is_whole = own.chance(self.whole)
                spans = self._spans(loudness[rows], lengths[rows], is_whole, own)
                values[rows] = edit(values[rows], spans, lengths[rows], is_whole, own)
                edited[rows, stream] = spans.any(1)
        return edited

    def _spans(self, loudness: Tensor, lengths: Tensor, is_whole: Tensor, draws: Draws) -> Tensor:
        """`[N, 2, T]`: the frames of a clip's first edit, and of the second that half of the clips get."""
        clock, spans = torch.arange(loudness.shape[1], device=lengths.device), list[Tensor]()
        taken = torch.zeros_like(loudness, dtype=torch.bool)
        for chance in (1.0, 0.5):
            usual = draws.log_uniform(self.min_frames, self.max_frames + 1).minimum(lengths / 3)
            size = torch.where(draws.chance(LONG_SHARE), usual.lerp(0.8 * lengths, draws.uniform()), usual)
            start = _place(loudness, size.long(), lengths, taken, draws)[:, None]
            span = (clock >= start) & (clock < start + size.long()[:, None])
            spans.append(span & draws.chance(chance, 2) & ~(span & taken).any(1, keepdim=True))
            taken = F.max_pool1d(span.float(), 2 * GAP_FRAMES + 1, 1, GAP_FRAMES) > 0
        whole = torch.stack([clock < lengths[:, None], torch.zeros_like(taken)], 1)
        return torch.where(is_whole[:, None, None], whole, torch.stack(spans, 1))

    def _edit_frames(
        self, old: Tensor, spans: Tensor, lengths: Tensor, is_whole: Tensor, draws: Draws
    ) -> Tensor:
        recipes = {name: pair for name, pair in video.REMAKES.items() if name not in self.without}
        # A near moment gives nearly the right mouth, as a good generator draws it.
        near = draws.uniform(1, 5) * torch.where(draws.chance(0.5), 1, -1)
        lag = torch.where(draws.chance(0.5), near, (0.15 + 0.7 * draws.uniform()) * lengths).long()
        wanted = {name: draws.chance(share) for name, (_, share) in recipes.items()}
        is_other = draws.chance(OTHER_MOUTH) & ~is_whole
        # Every edit gets a change that can be seen. From end to end, only a loss of detail is one.
        if "soften" in wanted:
            wanted["soften"] |= is_whole | ~(is_other | wanted.get("warp", False))
        else:
            is_other |= ~wanted.get("warp", is_other)
        new, rows = old.clone(), is_other.nonzero()[:, 0]
        own = draws.split(6, rows)
        if len(rows):
            new[rows] = video.transplant(old[rows], _shifted(old[rows], lag[rows], lengths[rows]), own)
        for name, (recipe, _) in recipes.items():
            apply_where(new, recipe, wanted[name], draws)
        return old.lerp(new, video.ellipse(old, 0.36, 0.66, draws) * spans.any(1)[..., None, None])

    def _edit_audio(
        self, neural: Recipe, old: Tensor, spans: Tensor, lengths: Tensor, is_whole: Tensor, draws: Draws
    ) -> Tensor:
        named = sounds.REMAKES | {NEURAL: (neural, NEURAL_SHARE)}
        recipes = [pair for name, pair in named.items() if name not in self.without]
        choice = draws.index(
            old.new_tensor([*(share for _, share in recipes), PLAIN_SPLICE]).expand(len(old), -1)
        )
        # Some remakes are of the very sound that they replace: in sync, with only their traces to go by.
        in_place = draws.chance(IN_PLACE) & (choice < len(recipes))
        lag = _similar_moment(old.std(2), spans.any(1), lengths, is_whole, draws) * ~in_place
        material = _shifted(old, lag, lengths).flatten(1)
        new = apply_one(material, [recipe for recipe, _ in recipes], choice, draws).view_as(old)
        return _splice(old, new, spans, draws)


def is_speech(loudness: Tensor) -> Tensor:
    """`[B, T]`: within 25 dB of the clip's loudest frame."""
    return loudness > 0.06 * loudness.amax(1, keepdim=True)


def _shifted(values: Tensor, lag: Tensor, lengths: Tensor) -> Tensor:
    """Each clip's frames from `lag` later, going round at its end."""
    at = (torch.arange(values.shape[1], device=lag.device) + lag[:, None]) % lengths[:, None]
    return take(values, at)


def _place(loudness: Tensor, n_frames: Tensor, lengths: Tensor, taken: Tensor, draws: Draws) -> Tensor:
    """Where each span starts: within the clip, clear of `taken`, and most likely in speech."""
    clock = torch.arange(loudness.shape[1], device=loudness.device)
    ends = (clock + n_frames[:, None]).clamp(max=len(clock))

    def share(mask: Tensor) -> Tensor:
        total = F.pad(mask.float().cumsum(1), (1, 0))
        return (total.gather(1, ends) - total[:, :-1]) / n_frames[:, None]

    weights = (share(is_speech(loudness)) ** 4 + 1e-3) * ((share(taken) == 0) + 1e-6)
    return draws.index(weights * (clock + n_frames[:, None] <= lengths[:, None]))


def _similar_moment(
    loudness: Tensor, inside: Tensor, lengths: Tensor, is_whole: Tensor, draws: Draws
) -> Tensor:
    """Of a few lags, the one whose loudness follows the edit's best. Dubbing models follow the lips."""
    least = torch.where(is_whole, FAR_FRAMES, 3).minimum(lengths // 2)
    lags = [(least + draws.uniform() * (lengths - 2 * least)).long() for _ in range(3)]
    levels = (loudness + 0.02 * loudness.amax(1, keepdim=True)).log()
    misfits = [((_shifted(levels, lag, lengths) - levels).abs() * inside).sum(1) for lag in lags]
    return torch.stack(lags, 1).gather(1, torch.stack(misfits, 1).argmin(1, keepdim=True))[:, 0]


def _splice(old: Tensor, new: Tensor, spans: Tensor, draws: Draws) -> Tensor:
    """`new` near the level of what it replaces, cross-faded just inside each span."""
    samples, result = torch.arange(old[0].numel(), device=old.device), old.flatten(1)
    for span in spans.unbind(1):
        wanted, given = (sounds.rms((audio * span[..., None]).flatten(1)) for audio in (old, new))
        gain = wanted / given * draws.log_uniform(0.8, 1.25, 2)
        into = samples - span.int().argmax(1, keepdim=True) * SAMPLES_PER_FRAME
        depth = into.minimum(span.sum(1, keepdim=True) * SAMPLES_PER_FRAME - 1 - into)
        result = result.lerp(new.flatten(1) * gain, (depth / draws.log_uniform(30, 320, 2)).clamp(0, 1))
    return result.view_as(old)
