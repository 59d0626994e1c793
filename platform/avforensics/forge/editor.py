"""The recipes that need more than signal processing: mouths placed by landmarks, and neural generators."""

from dataclasses import dataclass

import cv2
import numpy as np

from avforensics.errors import InputError
from avforensics.faces.framing import aligned
from avforensics.faces.geometry import STANDARD, Faces, affines_for, for_opencv
from avforensics.forge import autoencoder, piper
from avforensics.media import mouths
from avforensics.media.clip import Box, Clip, View
from avforensics.media.edits import Edit, Editor
from avforensics.media.mouths import Frames
from avforensics.media.vocoders import Audio

LOWER_FACE: Box = (0.2, 0.5, 0.8, 0.96)  # what lip-sync generators redraw, in the standard crop
UPPER_FACE = View(12, 24, (0.15, 0.3, 0.85, 0.62))  # enough of the eyes and nose to tell a head's turn
N_CANDIDATES = 12


@dataclass(frozen=True)
class FaceEditor(Editor):
    """Where a clip has poses, `mouth` is a box of its upright standard crop."""

    vae: str = autoencoder.MODEL
    voice: str = piper.VOICE

    def pick(self, target: Clip, source: Clip, starts: np.ndarray, rng: np.random.Generator) -> int:
        """A pose has no yaw or pitch, so of some stretches it takes the one whose head looks most alike."""
        if target.faces is None or source.faces is None:
            return super().pick(target, source, starts, rng)
        wanted, offered = _appearance(target.frames, target.faces), _appearance(source.frames, source.faces)
        drawn = rng.choice(starts, N_CANDIDATES).tolist()
        return min(drawn, key=lambda start: np.abs(offered[start : start + len(wanted)] - wanted).mean())

    def video(self, recipe: str, target: Clip, source: Clip, rng: np.random.Generator) -> Frames:
        if target.faces is None or source.faces is None:
            if recipe == "vae":
                raise InputError("no face was found, and the vae recipe needs one")
            return super().video(recipe, target, source, rng)
        view = _at_own_scale(self.mouth, target.faces)
        new = _cut(source.frames, source.faces, view)
        new = mouths.RECIPES["paste" if recipe == "vae" else recipe](new, source.loudness, rng)
        frames = _blend(target.frames, target.faces, view, new)
        if recipe != "vae":
            return frames
        whole = View(autoencoder.SIDE_PX, autoencoder.SIDE_PX)
        redrawn = autoencoder.round_trip(self.vae, _cut(frames, target.faces, whole))
        view = _at_own_scale(LOWER_FACE, target.faces)
        upright = np.tile(STANDARD.times(autoencoder.SIDE_PX), (len(frames), 1))
        return _blend(frames, target.faces, view, _cut(redrawn, upright, view))

    def audio(self, edit: Edit, material: Audio, rng: np.random.Generator) -> Audio:
        if edit.audio != "piper":
            return super().audio(edit, material, rng)
        return piper.speak_like(self.voice, material, edit.operation == "delete", rng)


def _at_own_scale(box: Box, faces: Faces) -> View:
    """With about one pixel for each of the picture's, so that cutting and pasting back loses little."""
    side_px = float(np.median(faces[:, 2])) / STANDARD.size
    return View(max(round(side_px * (box[3] - box[1])), 2), max(round(side_px * (box[2] - box[0])), 2), box)


def _cut(frames: Frames, faces: Faces, view: View) -> Frames:
    """Bicubic, unlike the crops that models read: a softer mouth would give every recipe away."""
    size, flags = (view.width, view.height), cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    crops = [
        cv2.warpAffine(pixels, for_opencv(affine), size, None, flags, cv2.BORDER_REPLICATE)
        for pixels, affine in zip(frames, affines_for(faces, view), strict=True)
    ]
    return np.array(crops, np.uint8).reshape(len(frames), view.height, view.width, -1)


def _blend(frames: Frames, faces: Faces, view: View, crops: Frames) -> Frames:
    """The frames with the crops in their places, matched in colour and feathered."""
    new, alpha = mouths.matched(crops, _cut(frames, faces, view))
    result, size = frames.copy(), frames.shape[2:0:-1]
    for pixels, crop, affine in zip(result, new, affines_for(faces, view), strict=True):
        matrix = for_opencv(affine)
        placed = cv2.warpAffine(crop, matrix, size, None, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE)
        share = cv2.warpAffine(alpha, matrix, size)
        inside = share > 0
        old = pixels[inside]
        pixels[inside] = mouths.as_pixels(
            old + share[inside, None] * (placed.reshape(pixels.shape)[inside] - old)
        )
    return result


def _appearance(frames: Frames, faces: Faces) -> np.ndarray:
    grey = aligned(frames, faces, UPPER_FACE).mean(3)
    return (grey - grey.mean((1, 2), keepdims=True)) / (grey.std((1, 2), keepdims=True) + 1)
