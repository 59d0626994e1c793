"""Where work on clips runs: on this process's threads while that is quicker than starting Ray, then on Ray.

Nothing here imports Ray until it is needed, which alone takes seconds.
"""

import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import Any, TypeVar

from avforensics.console import progress
from avforensics.threads import ahead, sharing_cores, usable_cpus, usable_threads

RAY_START_S = 12.0  # until its workers have loaded torch
MAX_HERE_S = 120.0  # a longer job is worth Ray's retries, even if it is no quicker there
TRIAL_S = 2.0  # of work, before its pace is trusted
MAX_BLOCK_JOBS = 64

Jobs = TypeVar("Jobs")  # a list or a table
Result = TypeVar("Result")


class _HandOver(Exception):
    """Ends the progress display without its closing line."""


class Pool(ExitStack):
    """Once started or joined, Ray stays until the pool is closed."""

    def __init__(self, address: str | None) -> None:
        super().__init__()
        self.address, self._is_connected = address, False

    def __reduce__(self) -> tuple:
        return Pool, (self.address,)  # a search sends its lab to the trials, and the connection stays here

    @property
    def has_cluster(self) -> bool:
        """Whether one was named, or is running already. All work then goes there."""
        ray = sys.modules.get("ray")
        return bool(self.address or os.environ.get("RAY_ADDRESS") or (ray and ray.is_initialized()))

    def connect(self) -> None:
        if not self._is_connected:
            from avforensics.engine.cluster import connect

            self.enter_context(connect(self.address))
            self._is_connected = True

    def require_shared(self, written: str | None, read: Sequence[str]) -> None:
        """Connect, and fail at once if a node cannot see the folder `written` or the paths `read`."""
        self.connect()
        from avforensics.engine.sharing import require_shared

        require_shared(written, read)

    def head_start(
        self, work: Callable[[Jobs], Result], jobs: Jobs, title: str, n_threads: int | None = None
    ) -> tuple[list[Result], Jobs]:
        """The results of the first blocks of `jobs`, and the jobs that are left for Ray, if any."""
        sliced: Any = jobs
        if self.has_cluster or not len(sliced):
            return [], jobs
        n_threads, results, n_done = min(n_threads or usable_threads(), len(sliced)), [], 0
        began, began_cpu = time.monotonic(), time.process_time()

        def is_ray_sooner() -> bool:
            spent_s, spent_cpu_s = time.monotonic() - began, time.process_time() - began_cpu
            left = (len(sliced) - n_done) / n_done if n_done and spent_s > TRIAL_S else 0
            return left * spent_s > min(RAY_START_S + left * spent_cpu_s / usable_cpus(), MAX_HERE_S)

        def blocks() -> Iterator[Jobs]:
            start = 0
            while start < len(sliced) and not is_ray_sooner():
                # Small at first, to learn the pace, and at the end, so that all threads finish together.
                size = min(min(start, len(sliced) - start) // (2 * n_threads) + 1, MAX_BLOCK_JOBS)
                yield sliced[start : start + size]
                start += size

        with suppress(_HandOver), sharing_cores(n_threads), progress(title, len(sliced)) as update:
            for n_jobs, result in ahead(lambda block: (len(block), work(block)), blocks(), n_threads):  # type: ignore[arg-type]
                results.append(result)
                n_done += n_jobs
                update(n_done, f"({n_done:,} of {len(sliced):,})")
            if n_done < len(sliced):
                raise _HandOver
        return results, sliced[n_done:]

    def map(
        self,
        function: Callable[[Any], Result],
        jobs: Sequence[Any],
        title: str,
        written: str | None = None,
        read: Sequence[str] = (),
    ) -> list[Result]:
        """One result a job, in any order. `written` and `read` are for `require_shared`."""
        blocks, left = self.head_start(lambda block: list(map(function, block)), jobs, title)
        results = [result for block in blocks for result in block]
        if left:
            self.require_shared(written, read)
            from avforensics.engine.data import map_tasks

            results += map_tasks(function, left, title)
        return results
