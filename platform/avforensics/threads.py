"""Spreading work over this process's threads. libav, NumPy and torch release the interpreter lock."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import TypeVar

from threadpoolctl import threadpool_limits

MAX_THREADS = 8  # more would wait for the interpreter lock

In = TypeVar("In")
Out = TypeVar("Out")


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def usable_threads() -> int:
    return min(usable_cpus(), MAX_THREADS)


@contextmanager
def sharing_cores(n_threads: int) -> Iterator[None]:
    """While so many threads are at work, the libraries' own pools would only spin on their cores."""
    with ExitStack() as undo:
        undo.enter_context(threadpool_limits(1, "blas"))
        if torch := sys.modules.get("torch"):  # not every command has to load it
            undo.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(max(torch.get_num_threads() // n_threads, 1))
        yield


def ahead(function: Callable[[In], Out], items: Iterable[In], n_threads: int) -> Iterator[Out]:
    """`map`, by threads that work that many items ahead of the consumer. With none, it is `map` itself."""
    if not n_threads:
        yield from map(function, items)
        return
    pool, pending, is_interrupted = ThreadPoolExecutor(n_threads), deque[Future[Out]](), False
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > n_threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except KeyboardInterrupt:
        is_interrupted = True  # an item may take minutes
        raise
    finally:
        pool.shutdown(wait=not is_interrupted, cancel_futures=True)
