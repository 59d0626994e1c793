"""Running a per-frame network over a long batch."""

from collections.abc import Callable

from torch import Tensor

from avforensics.methods.base import Batch


def windowed(
    function: Callable[[Batch], dict[str, Tensor]], batch: Batch, window: int, context: int
) -> dict[str, Tensor]:
    """Run a per-frame function on windows of a long batch, so that its cost is linear in length.

    Each frame comes from a window in which it has `context` frames on both sides, or the clip's end.
    Windows start at the same frames whatever a clip is batched with.
    """
    if batch.n_frames <= window:
        return function(batch)
    stride = window - 2 * context
    merged: dict[str, Tensor] = {}
    for start in range(0, batch.n_frames - 2 * context, stride):
        end = min(start + window, batch.n_frames)
        first = context if start else 0
        # A clip that the last window held to its end is finished.
        unfinished = batch.lengths > (start + 2 * context if start else 0)
        for name, values in function(batch.window(start, end)).items():
            if name not in merged:
                merged[name] = values.new_zeros(len(values), batch.n_frames, *values.shape[2:])
            merged[name][unfinished, start + first : end] = values[unfinished, first:]
    return merged
