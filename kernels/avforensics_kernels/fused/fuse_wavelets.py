"""Wavelet fusion in one launch. A program sums a stretch of one clip, for several sets of weights."""

import triton
import triton.language as tl
from torch import Tensor

from avforensics_kernels import numerics
from avforensics_kernels.fused.common import block_for, dense, load_count

WAVELET_REACH = tl.constexpr(numerics.WAVELET_REACH)
_FRAMES = 128


def fuse_wavelets(spans: Tensor, weights: Tensor, counts: Tensor | None, fused: Tensor) -> None:
    n_sets, n_clips, n_frames = fused.shape
    sets = block_for(n_sets, 1, 16)
    _fuse_wavelets_kernel[(n_clips * triton.cdiv(n_frames, _FRAMES), triton.cdiv(n_sets, sets))](
        *dense(spans, weights, counts),
        fused,
        *weights.shape,
        n_frames,
        SETS=sets,
        FRAMES=_FRAMES,
        num_warps=1,
    )


@triton.jit(do_not_specialize=["n_sets", "n_clips", "n_spans", "n_frames"])
def _fuse_wavelets_kernel(
    spans: tl.tensor,
    weights: tl.tensor,
    counts: tl.tensor | None,
    fused: tl.tensor,
    n_sets: tl.tensor,
    n_clips: tl.tensor,
    n_spans: tl.tensor,
    n_frames: tl.tensor,
    SETS: tl.constexpr,
    FRAMES: tl.constexpr,
) -> None:
    n_stretches = tl.cdiv(n_frames, FRAMES)
    clip = (tl.program_id(0) // n_stretches).to(tl.int64)
    frame = tl.program_id(0) % n_stretches * FRAMES + tl.arange(0, FRAMES)[None, :]
    weight_set = tl.program_id(1) * SETS + tl.arange(0, SETS)[:, None]
    row = weight_set.to(tl.int64) * n_clips + clip
    total = tl.zeros([SETS, FRAMES], tl.float32)
    for k in range(load_count(counts, clip, n_spans)):
        span = spans + 2 * (clip * n_spans + k)
        start, end = tl.load(span), tl.load(span + 1)
        if end > start:
            z = (frame + 0.5 - (start + end) * 0.5) * (2 / (end - start))
            wavelet = tl.where(z * z < WAVELET_REACH, (1 - z * z) * tl.exp(-0.5 * z * z), 0.0)
            total += tl.load(weights + row * n_spans + k, weight_set < n_sets, other=0.0) * wavelet
    tl.store(fused + row * n_frames + frame, total, (weight_set < n_sets) & (frame < n_frames))
