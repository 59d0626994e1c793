"""Train the built-in landmark network on YuNet's labels of some real videos.

    python scripts/train_landmarks.py YUNET.onnx OUTPUT.safetensors FOLDER[:N_VIDEOS[:N_FRAMES]]...

Give training splits only. docs/faces.md has the command that made the included weights.
"""

import argparse
import math
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional as F

from avforensics.datasets.folder import list_videos
from avforensics.faces.detectors import YuNetAligner
from avforensics.faces.geometry import Face, Grey, warp
from avforensics.faces.landmarks import PATCH_PX, PATCH_SPAN, LandmarkNetwork
from avforensics.media.clip import View
from avforensics.media.decode import open_video

MIRRORED = [1, 0, 2, 4, 3]  # which landmark each becomes in a mirror
N_LOOKS = 4  # a label is the mean of so many, as a single one trembles
KEPT_FACE_PX = 64  # pictures are kept at the scale at which their face has this size
N_FAR, N_NEAR, N_EMPTY = 22, 26, 16  # in a batch: faces as a search meets them, as tracking does, and none
FAR, NEAR = (0.33, 0.4, 40), (0.07, 0.14, 9)  # the most shift in face sizes, log scale, and roll in degrees


@dataclass(frozen=True)
class Example:
    grey: Grey
    points: np.ndarray  # [5, 2]
    faces: list[Face]  # the labelled one, then any others


def label(yunet: YuNetAligner, grey: Grey, rng: np.random.Generator) -> Example | None:
    if not (faces := yunet.search(grey, max(min(grey.shape) // 10, 24))):
        return None
    looks, side = [], yunet.patch_px
    for index in range(N_LOOKS):
        affine = moved(faces[0], (0.03, 0.06, 3), rng).patch(yunet.patch_span, side)
        if index % 2:
            affine = affine @ [[-1, 0, side], [0, 1, 0], [0, 0, 1]]
        for points in yunet.network.landmarks(warp(grey, affine, side, side), is_patch=True)[:1]:
            looks.append((points[MIRRORED] if index % 2 else points) @ affine[:, :2].T + affine[:, 2])
    if len(looks) < N_LOOKS or np.std(looks, 0).mean() > 0.04 * faces[0].size:
        return None
    scale, points = KEPT_FACE_PX / faces[0].size, np.mean(looks, 0)
    small = cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return Example(small, points * scale, [f.times(scale) for f in [Face.of_landmarks(points), *faces[1:]]])


def examples_of(source: str, yunet: YuNetAligner, rng: np.random.Generator) -> list[Example]:
    folder, n_videos, n_frames = [*source.split(":"), "", ""][:3]
    examples = []
    for path in rng.permutation(list_videos(folder)["path"].to_list())[: int(n_videos) if n_videos else None]:
        with open_video(str(path)) as video:
            scale = min(360 / min(video.height, video.width), 1)
            viewer = video.viewer(View(round(video.height * scale), round(video.width * scale), grey=True))
            frames = [frame for (frame, _), _ in zip(video.frames, range(150), strict=False)]
            for index in np.linspace(0, len(frames) - 1, int(n_frames or 10)).astype(int):
                examples.append(label(yunet, viewer(frames[index])[..., 0], rng))
    return [example for example in examples if example]


def moved(face: Face, most: tuple[float, float, float], rng: np.random.Generator) -> Face:
    x, y, scale, roll = (rng.uniform(-1, 1, 4) * [most[0], *most]).tolist()
    size = face.size
    return Face(face.x + x * size, face.y + y * size, size * math.exp(scale), face.roll + math.radians(roll))


def elsewhere(example: Example, rng: np.random.Generator) -> Face:
    """A place with no face: off the faces, a small part of one, or one on its side or upside down."""
    height, width = example.grey.shape
    for _ in range(6 if rng.random() < 0.85 else 0):
        x, y, scale, roll = rng.uniform([0, 0, -1.4, -math.pi], [width, height, 0.6, math.pi]).tolist()
        place = Face(x, y, KEPT_FACE_PX * math.exp(scale), roll)
        if all(place.distance(face) > 0.7 or place.size < 0.4 * face.size for face in example.faces):
            left, top, right, bottom = (max(int(edge), 0) for edge in place.box(0.7))
            if example.grey[top : bottom + 1 : 2, left : right + 1 : 2].std() > 15:  # flat ones teach little
                return place
    return moved(example.faces[0], FAR, rng)._replace(roll=rng.uniform(0.6, 1.4) * math.pi)


def batch_of(examples: list[Example], rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Patches, and the landmarks of those that show a face, which come first."""
    patches, targets, half = [], [], PATCH_PX / 2
    for most in [FAR] * N_FAR + [NEAR] * N_NEAR + [None] * N_EMPTY:
        example = examples[rng.integers(len(examples))]
        place = moved(example.faces[0], most, rng) if most else elsewhere(example, rng)
        # A stretch and a shear make more kinds of face than there are people in the data.
        stretch, shear, is_mirrored = math.exp(rng.normal(0, 0.07)), rng.normal(0, 0.05), rng.random() < 0.5
        stretch *= -1 if is_mirrored else 1
        bend = [[stretch, shear, half * (1 - stretch - shear)], [0, 1, 0], [0, 0, 1]]
        affine = place.patch(PATCH_SPAN, PATCH_PX) @ bend
        patch = warp(example.grey, affine, PATCH_PX, PATCH_PX)
        if rng.random() < 0.25:  # a hand, a microphone, a caption or the picture's edge
            (top, left), (tall, wide) = rng.integers(-8, PATCH_PX, 2), rng.integers(4, 20, 2)
            patch[max(top, 0) : max(top + tall, 0), max(left, 0) : max(left + wide, 0)] = rng.integers(256)
        if rng.random() < 0.25:
            patch = cv2.GaussianBlur(patch, (5, 5), rng.uniform(0.4, 1.3))
        if not most and rng.random() < 0.15:  # blotches of any size, down to a flat patch
            cells = rng.integers(256, size=rng.integers(1, 14, 2), dtype=np.uint8)
            patch = cv2.resize(cells, (PATCH_PX, PATCH_PX), interpolation=cv2.INTER_CUBIC)
        patches.append(patch)
        if most:
            points = (example.points - affine[:, 2]) @ np.linalg.inv(affine[:, :2]).T
            targets.append(points[MIRRORED] if is_mirrored else points)
    return relit(torch.from_numpy(np.stack(patches))), torch.from_numpy(np.stack(targets)).float()


def relit(patches: Tensor) -> Tensor:
    """Another gamma, uneven light, less contrast, and noise."""
    n = len(patches)
    light = F.interpolate(0.25 * torch.randn(n, 1, 3, 3), PATCH_PX, mode="bilinear")[:, 0].exp()
    toned = ((patches / 255 + 1e-3).log() * (0.35 * torch.randn(n, 1, 1)).exp()).exp()
    noise = 4 * torch.rand(n, 1, 1) ** 2 * torch.randn(1, PATCH_PX, PATCH_PX)
    return 255 * (toned * light).clamp(max=1) * (1 - 0.7 * torch.rand(n, 1, 1) ** 2) + noise


def train(examples: list[Example], n_steps: int, rng: np.random.Generator) -> LandmarkNetwork:
    network = LandmarkNetwork(batch_norm=True).to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=n_steps, pct_start=0.1)
    has_face = (torch.arange(N_FAR + N_NEAR + N_EMPTY) < N_FAR + N_NEAR).float()
    for step in range(n_steps):
        patches, targets = batch_of(examples, rng)
        logits, points = network(patches)
        error_px = (points[: len(targets)] - targets).norm(dim=2).mean()
        presence = F.binary_cross_entropy_with_logits(logits, has_face)
        optimizer.zero_grad()
        (error_px + 2 * presence).backward()
        optimizer.step()
        schedule.step()
        if step % 500 == 0 or step == n_steps - 1:
            print(f"{step}: {error_px.item():.2f} px, presence {presence.item():.3f}")
    return network.eval()


def folded(network: LandmarkNetwork) -> dict[str, Tensor]:
    """The weights without batch normalisation, in half precision."""
    body = network.body
    for index in range(0, len(body), 3):
        body[index], body[index + 1] = nn.utils.fuse_conv_bn_eval(body[index], body[index + 1]), nn.Identity()
    return {name: values.half().contiguous() for name, values in network.state_dict().items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("yunet")
    parser.add_argument("output")
    parser.add_argument("sources", nargs="+", metavar="FOLDER[:N_VIDEOS[:N_FRAMES]]")
    parser.add_argument("--steps", type=int, default=5000)
    args = parser.parse_args()
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    with open(args.yunet, "rb") as file:
        yunet = YuNetAligner(file.read(), args.yunet)
    examples = [example for source in args.sources for example in examples_of(source, yunet, rng)]
    print(f"{len(examples)} labelled pictures")
    save_file(folded(train(examples, args.steps, rng)), args.output)


if __name__ == "__main__":
    main()
