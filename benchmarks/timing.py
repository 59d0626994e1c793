"""Timing for the benchmarks, and a table of results against their targets."""

import statistics
import time
from collections.abc import Callable

import torch

Call = Callable[[], object]


def cpu_seconds(call: Call, repeats: int = 3) -> float:
    """The least CPU time of this process, which other work on the machine disturbs less than wall time."""
    times = []
    for _ in range(repeats):
        before = time.process_time()
        call()
        times.append(time.process_time() - before)
    return min(times)


def gpu_seconds(call: Call, graph: bool = True, calls: int = 10, repeats: int = 7) -> float:
    """The median time of one call. With `graph`, a CUDA graph replays it, so that Python costs nothing."""

    def several() -> None:
        for _ in range(calls):
            call()

    several()
    run: Call = several
    if graph:
        captured = torch.cuda.CUDAGraph()
        with torch.cuda.graph(captured):
            several()
        run = captured.replay
    times = []
    for _ in range(repeats):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        run()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / 1000 / calls)
    return statistics.median(times)


def require(passed: object, what: str) -> None:
    """A wrong result is not worth timing."""
    if not passed:
        raise SystemExit(f"check failed, so nothing was timed: {what}")


class Table:
    """Prints a Markdown row per comparison, and remembers the targets that were missed."""

    def __init__(self) -> None:
        self.missed: list[str] = []
        print("| Case | Ours, µs | Against | Its µs | Speed-up | Target | |\n|---|---|---|---|---|---|---|")

    def add(self, case: str, ours_s: float, against: str, theirs_s: float, target: float | None) -> None:
        speedup = theirs_s / ours_s
        goal = verdict = ""
        if target is not None:
            goal, verdict = f"≥ {target:.3g}x", "met" if speedup >= target else "MISSED"
            if speedup < target:
                self.missed.append(case)
        cells = (
            case,
            f"{ours_s * 1e6:,.1f}",
            against,
            f"{theirs_s * 1e6:,.1f}",
            f"{speedup:.2f}x",
            goal,
            verdict,
        )
        print("|", " | ".join(cells), "|", flush=True)
