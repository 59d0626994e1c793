"""Dense labels for free: short edits made on the fly to real training clips, from the clip's own material."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from avforensics.errors import InputError
from avforensics.methods.fused import pictures, sounds
from avforensics.methods.fused.draws import Draws, apply_one
from avforensics.timeline import SAMPLES_PER_FRAME

MARGIN = 1  # frames round an edit that a recipe also gets, so that its own edges fall outside
EDIT_DRAWS = 48
# For pictures and sound, the share of edits that only put other material in place: the hardest to find.
PLAIN = (0.25, 0.45)


class _Spans(NamedTuple):
    clips: Tensor  # [N, 1] rows of the batch
    here: Tensor  # [N, L] the frames of an excerpt round the edit
    there: Tensor  # [N, L] the frames that give the material
    backwards: Tensor  # [N, 1] whether they run backwards
    inside: Tensor  # [N, L] which of them the edit covers


@dataclass(frozen=True)
class Edits:
    share: float = 0.9  # of the real clips that are edited
    min_frames: int = 4
    max_frames: int = 18
    without: tuple[str, ...] = ()  # recipes to leave out

    def __post_init__(self) -> None:
        known = [*sounds.REMAKES, *pictures.REMAKES]
        if unknown := set(self.without) - set(known):
            raise InputError(f"no recipe named {unknown.pop()!r}; there are: {', '.join(known)}")
        if not (0 <= self.share <= 1 and 1 <= self.min_frames <= self.max_frames):
            raise InputError(f"share must lie in [0, 1], and min_frames in [1, max_frames]: {self}")

    def apply(self, frames: Tensor, audio: Tensor, lengths: Tensor, real: Tensor, draws: Draws) -> Tensor:
        """Edit `[B, T, H, W]` and `[B, T, samples]` in place, once or twice a clip.

        Gives `[B, T, 2]`: where the pictures were edited, and where the sound.
        """
        edited = torch.zeros(*audio.shape[:2], 2, dtype=torch.bool, device=audio.device)
        chosen = real & draws.chance(self.share) & (lengths >= 4 * self.min_frames)
        for clips in (chosen, chosen & draws.chance(0.5)):
            rows = clips.nonzero()[:, 0]
            own = draws.split(EDIT_DRAWS, rows)
            if len(rows):
                self._edit(frames, audio, edited, rows, lengths[rows], own)
        return edited

    def _edit(
        self, frames: Tensor, audio: Tensor, edited: Tensor, rows: Tensor, lengths: Tensor, draws: Draws
    ) -> None:
        loudness = audio[rows].std(2)
        spans = self._spans(rows, loudness, lengths, edited[rows].any(2), draws)
        kind = draws.uniform()
        in_pictures, in_sound = kind > 0.45, ((kind <= 0.45) | (kind > 0.76)) & (loudness.amax(1) > 0)
        for stream, (values, wanted) in enumerate([(frames, in_pictures), (audio, in_sound)]):
            some = wanted.nonzero()[:, 0]
            own = draws.split(20, some)
            if len(some):
                self._remake(
                    values, edited[..., stream], stream, _Spans(*(part[some] for part in spans)), own
                )

    def _spans(self, rows: Tensor, loudness: Tensor, lengths: Tensor, taken: Tensor, draws: Draws) -> _Spans:
        n_frames = draws.log_uniform(self.min_frames, self.max_frames + 1).long().minimum(lengths // 3)
        steps = torch.arange(-MARGIN, self.max_frames + MARGIN, device=rows.device)
        start = _place(loudness, n_frames, lengths, F.max_pool1d(taken.float(), 7, 1, 3) > 0, draws)
        too_near = (torch.arange(loudness.shape[1], device=rows.device) - start[:, None]).abs() < 4
        other = _place(loudness, n_frames, lengths, taken, draws, unless_starting=too_near)
        # Backwards now and then: the right sounds and shapes, in an order that no speech has.
        backwards = draws.chance(0.08, 2)
        order = torch.where(backwards, n_frames[:, None] - 1 - steps, steps)
        here, there = (
            t.clamp(min=0).minimum(lengths[:, None] - 1)
            for t in (start[:, None] + steps, other[:, None] + order)
        )
        return _Spans(rows[:, None], here, there, backwards, (steps >= 0) & (steps < n_frames[:, None]))

    def _remake(self, values: Tensor, edited: Tensor, stream: int, spans: _Spans, draws: Draws) -> None:
        remakes = (pictures.REMAKES, sounds.REMAKES)[stream]
        recipes = [recipe for name, recipe in remakes.items() if name not in self.without]
        choice = ((draws.uniform() - PLAIN[stream]) / (1 - PLAIN[stream]) * len(recipes)).floor()
        # Some remakes are of the very frames that they replace: in sync, with only their traces to go by.
        in_place = draws.chance(0.3, 2) & (choice[:, None] >= 0)
        source = torch.where(in_place, spans.here, spans.there)
        old, material = values[spans.clips, spans.here], values[spans.clips, source]
        if remakes is sounds.REMAKES:
            material = torch.where((spans.backwards & ~in_place)[..., None], material.flip(2), material)
            new = apply_one(material.flatten(1).clone(), recipes, choice, draws).view_as(old)
            new = _splice(old, new, material, spans.inside, draws)
        else:
            new = pictures.blend(old, apply_one(material, recipes, choice, draws), draws)
        places = spans.clips.expand_as(spans.inside)[spans.inside], spans.here[spans.inside]
        values[places], edited[places] = new[spans.inside], True


def is_speech(loudness: Tensor) -> Tensor:
    """`[B, T]`: within 25 dB of the clip's loudest frame."""
    return loudness > 0.06 * loudness.amax(1, keepdim=True)


def _place(
    loudness: Tensor,
    n_frames: Tensor,
    lengths: Tensor,
    taken: Tensor,
    draws: Draws,
    unless_starting: Tensor | None = None,
) -> Tensor:
    """Where each span starts: within the clip, clear of `taken`, and most likely in speech."""
    clock = torch.arange(loudness.shape[1], device=loudness.device)
    ends = (clock + n_frames[:, None]).clamp(max=len(clock))

    def share(mask: Tensor) -> Tensor:
        total = F.pad(mask.float().cumsum(1), (1, 0))
        return (total.gather(1, ends) - total[:, :-1]) / n_frames[:, None]

    weights = (share(is_speech(loudness)) ** 4 + 1e-3) * ((share(taken) == 0) + 1e-6)
    if unless_starting is not None:
        weights = weights * (~unless_starting + 1e-6)
    return draws.index(weights * (clock + n_frames[:, None] <= lengths[:, None]))


def _splice(old: Tensor, new: Tensor, source: Tensor, inside: Tensor, draws: Draws) -> Tensor:
    """`new` near the level of its source or of what it replaces, cross-faded just inside the span."""

    def level(audio: Tensor) -> Tensor:
        return sounds.rms((audio * inside[..., None]).flatten(1))

    gain = (
        level(source).lerp(level(old), draws.chance(0.5, 2).float())
        / level(new)
        * draws.log_uniform(0.75, 1.33, 2)
    )
    samples = torch.arange(old[0].numel(), device=old.device) - MARGIN * SAMPLES_PER_FRAME
    depth = samples.minimum(inside.sum(1, keepdim=True) * SAMPLES_PER_FRAME - 1 - samples)
    weight = (depth / draws.log_uniform(30, 320, 2)).clamp(0, 1)
    return old.flatten(1).lerp(new.flatten(1) * gain, weight).view_as(old)
