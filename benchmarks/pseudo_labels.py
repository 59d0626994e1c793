"""GEM-TFL's whole pseudo-label stage, from frame scores to labels, on generated 225-frame clips.

    python benchmarks/pseudo_labels.py

On one CPU thread it is compared with a per-clip NumPy loop. With a GPU it also labels 1.1 million clips.
"""

import argparse
import sys
from functools import partial

import numpy as np
import per_clip
import torch
from numpy.typing import NDArray
from per_clip import Array
from timing import Table, cpu_seconds, gpu_seconds, require
from torch import Tensor

import avforensics_kernels as ops
from avforensics.methods.base import Batch
from avforensics.methods.gem_tfl.classifier import REFERENCE_FRAMES, Pooling
from avforensics.methods.gem_tfl.pseudo_labels import MAX_FILL, Gpr, PseudoLabeler, PseudoLabels, Tcr

N_FRAMES = 225
N_CLIPS = 1_100_000
SETTINGS = {
    solver: PseudoLabels(Pooling("top_k"), Tcr(solver=solver), Gpr()) for solver in ("ips", "kl_project")
}


def generate(n_clips: int, device: str, n_frames: int = N_FRAMES) -> Batch:
    """Logits like phase 1's: two short forgeries a clip, each of one attribute, over a noisy background."""
    with torch.device(device):
        centre, width = torch.rand(n_clips, 1, 2) * n_frames, 3 + 4 * torch.rand(n_clips, 1, 2)
        forged = (-(((torch.arange(n_frames)[:, None] - centre) / width) ** 2)).exp()
        attribute = torch.eye(4)[torch.randint(1, 4, (n_clips, 2))]
        attributes = 6 * forged @ attribute + 0.7 * torch.randn(n_clips, n_frames, 4)
        attributes[..., 0] += 2
        attention = 8 * forged.amax(2) - 4 + 0.7 * torch.randn(n_clips, n_frames)
        return Batch({"attention": attention, "attributes": attributes}, torch.full((n_clips,), n_frames))


def label(batch: Batch, solver: str) -> Tensor:
    labeler = PseudoLabeler(SETTINGS[solver])
    return labeler.evidence(labeler.proposals(batch)[0], batch) > 0


def label_one_clip(logits: Array, attributes: Array) -> NDArray[np.bool_]:
    """The same stage in NumPy, with Algorithm 1."""
    settings, n_frames = SETTINGS["ips"], len(logits)
    A, S = 1 / (1 + np.exp(-logits)), np.exp(attributes)
    S /= S.sum(1, keepdims=True)
    k = round(settings.pooling.frames * (n_frames / REFERENCE_FRAMES) ** 0.25)
    q = S[np.argpartition(logits, -k)[-k:]].mean(0)
    attended = settings.tcr.attended * A.max() <= A
    Q = per_clip.ips(S, A * attended, q * min(MAX_FILL / q[1:].sum(), 1) * (A * attended).mean())[0][attended]
    S[attended] = Q / Q.sum(1, keepdims=True)
    curves = np.sqrt(S[:, 1:] * A[:, None])
    proposals = per_clip.propose(curves / curves.max(), settings.thresholds)
    weights = per_clip.diffuse(proposals, settings.gpr.beta, other_class=settings.gpr.other_attribute)
    return per_clip.fuse_wavelets(proposals[:, :2], weights.clip(min=0), n_frames) > 0


def require_same_labels(ours: Tensor, theirs: Tensor) -> None:
    # Rounding may carry a frame that lies on a threshold across it.
    differing = (ours != theirs).any(1).float().mean()
    require(ours.any(1).all() and differing <= 0.002, f"{differing:.2%} of the clips have other labels")


def on_cpu(table: Table, n_clips: int) -> None:
    torch.set_num_threads(1)
    batch = generate(n_clips, "cpu")
    clips = list(zip(batch.streams["attention"].numpy(), batch.streams["attributes"].numpy(), strict=True))

    def loop() -> Tensor:
        return torch.from_numpy(np.stack([label_one_clip(*clip) for clip in clips]))

    require_same_labels(label(batch, "ips"), loop())
    loop_s = cpu_seconds(loop) / n_clips
    for solver, target in (("ips", 10), ("kl_project", None)):
        ours_s = cpu_seconds(partial(label, batch, solver)) / n_clips
        table.add(f"stage with {solver}, a clip on the CPU", ours_s, "NumPy loop with ips", loop_s, target)


def on_gpu(table: Table, batch_size: int = 55_000) -> None:
    """The scores are on the GPU already, as they are after phase 1. Launches come from Python."""
    batches = [generate(batch_size, "cuda") for _ in range(N_CLIPS // batch_size)]
    for solver in SETTINGS:
        with ops.use_backend("reference"):
            expected = label(batches[0], solver)
        require_same_labels(label(batches[0], solver), expected)

        def label_all(solver: str = solver) -> list[Tensor]:
            return [label(batch, solver) for batch in batches]

        ours_s = gpu_seconds(label_all, graph=False, calls=1, repeats=3)
        table.add(f"stage with {solver}, {N_CLIPS:,} clips on the GPU", ours_s, "the budget", 5, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=2048, help="how many clips the CPU comparison takes")
    args = parser.parse_args()
    torch.manual_seed(0)
    table = Table()
    on_cpu(table, args.clips)
    if torch.cuda.is_available():
        on_gpu(table)
    sys.exit(bool(table.missed))


if __name__ == "__main__":
    main()
