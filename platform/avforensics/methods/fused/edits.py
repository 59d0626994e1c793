"""Dense labels for free: short edits made on the fly to real training clips, from the clip's own material."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from avforensics.errors import InputError
from avforensics.methods.fused import pictures, sounds
from avforensics.methods.fused.draws import Draws, Recipe, apply_one
from avforensics.timeline import SAMPLES_PER_FRAME

MARGIN = 1  # frames round an edit that a recipe also gets, so that its own edges fall outside
EDIT_DRAWS = 48
PLAIN = 0.28  # share of edits that only put other material in place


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
        n_frames = draws.log_uniform(self.min_frames, self.max_frames + 1).long().minimum(lengths // 3)
        loudness = audio[rows].std(2)
        taken = edited[rows].any(2)
        start = _place(loudness, n_frames, lengths, F.max_pool1d(taken.float(), 7, 1, 3) > 0, draws)
        steps = torch.arange(-MARGIN, self.max_frames + MARGIN, device=rows.device)
        inside = (steps >= 0) & (steps < n_frames[:, None])

        def times(first: Tensor) -> Tensor:
            return (first[:, None] + steps).clamp(min=0).minimum(lengths[:, None] - 1)

        clock = torch.arange(audio.shape[1], device=rows.device)
        near_start = (clock - start[:, None] - 1).abs() < 3
        other = _place(loudness, n_frames, lengths, taken, draws, unless_starting=near_start)
        here, there = times(start), times(other)
        # Backwards now and then: the right sounds and shapes, in an order that no speech has.
        there = torch.where(
            draws.chance(0.08, 2),
            there.flip(1).gather(1, (steps + MARGIN + self.max_frames - n_frames[:, None]) % len(steps)),
            there,
        )

        kind = draws.uniform()
        for stream, values, remakes, wanted in (
            (0, frames, pictures.REMAKES, kind > 0.38),
            (1, audio, sounds.REMAKES, (kind <= 0.38) | (kind > 0.76)),
        ):
            some = (wanted & (loudness.amax(1) > 0) if stream else wanted).nonzero()[:, 0]
            own = draws.split(20, some)
            if not len(some):
                continue
            recipes: list[Recipe] = [recipe for name, recipe in remakes.items() if name not in self.without]
            choice = ((own.uniform() - PLAIN) / (1 - PLAIN) * len(recipes)).floor()
            # A remake is also made of the very frames that it replaces: in sync, with only its traces to go by.
            source = torch.where(own.chance(0.3, 2) & (choice[:, None] >= 0), here[some], there[some])
            clips, mask = rows[some, None], inside[some]
            old, new = values[clips, here[some]], values[clips, source]
            if stream:
                new = _splice(
                    old, apply_one(new.flatten(1).clone(), recipes, choice, own).view_as(old), new, mask, own
                )
            else:
                new = pictures.blend(old, apply_one(new, recipes, choice, own), own)
            places = clips.expand_as(mask)[mask], here[some][mask]
            values[places] = new[mask]
            edited[(*places, stream)] = True


def _place(
    loudness: Tensor,
    n_frames: Tensor,
    lengths: Tensor,
    taken: Tensor,
    draws: Draws,
    unless_starting: Tensor | None = None,
) -> Tensor:
    """Where each span starts: within the clip, clear of `taken`, and most likely where most of it is speech."""
    clock = torch.arange(loudness.shape[1], device=loudness.device)
    ends = (clock + n_frames[:, None]).clamp(max=len(clock))

    def share(mask: Tensor) -> Tensor:
        total = F.pad(mask.float().cumsum(1), (1, 0))
        return (total.gather(1, ends) - total[:, :-1]) / n_frames[:, None]

    weights = (share(loudness > 0.06 * loudness.amax(1, keepdim=True)) ** 4 + 1e-3) * (
        (share(taken) == 0) + 1e-6
    )
    if unless_starting is not None:
        weights = weights * (~unless_starting + 1e-6)
    return draws.index(weights * (clock + n_frames[:, None] <= lengths[:, None]))


def _splice(old: Tensor, new: Tensor, source: Tensor, inside: Tensor, draws: Draws) -> Tensor:
    """`new` at about the level of its source or of what it replaces, faded in and out just inside the span."""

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
