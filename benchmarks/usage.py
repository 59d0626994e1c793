"""Wall time, CPU time and peak memory of this process and all that it starts, Ray's processes included."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import psutil

POLL_S = 0.5  # a process that ends loses at most this much of its CPU time


@dataclass
class Usage:
    wall_s: float = 0.0
    cpu_by_pid: dict[int, float] = field(default_factory=dict)
    peak_mb_by_pid: dict[int, float] = field(default_factory=dict)  # resident, less what is shared
    names: dict[int, str] = field(default_factory=dict)

    @property
    def cpu_s(self) -> float:
        return sum(self.cpu_by_pid.values())

    def __str__(self) -> str:
        return f"{self.wall_s:.1f} | {self.cpu_s:.1f}"

    def sample(self) -> None:
        for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
            with suppress(psutil.Error), process.oneshot():
                pid, memory = process.pid, process.memory_info()
                self.cpu_by_pid[pid] = sum(process.cpu_times()[:2])
                own_mb = (memory.rss - getattr(memory, "shared", 0)) / 1e6
                if own_mb > self.peak_mb_by_pid.get(pid, 0):
                    self.peak_mb_by_pid[pid], self.names[pid] = own_mb, " ".join(process.cmdline()[:3])


@contextmanager
def measured() -> Iterator[Usage]:
    """The figures are complete once the block has ended. They leave out the cost of measuring."""
    before, usage, ended = Usage(), Usage(), threading.Event()

    def watch() -> None:
        while not ended.wait(POLL_S):
            usage.sample()
        usage.sample()
        usage.cpu_by_pid[psutil.Process().pid] -= time.thread_time()

    before.sample()
    watcher, began = threading.Thread(target=watch), time.perf_counter()
    watcher.start()
    try:
        yield usage
    finally:
        usage.wall_s = time.perf_counter() - began
        ended.set()
        watcher.join()
        for pid in usage.cpu_by_pid.keys() & before.cpu_by_pid.keys():
            usage.cpu_by_pid[pid] -= before.cpu_by_pid[pid]
