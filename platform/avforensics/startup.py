"""Loading torch and Ray sooner, in processes of our own."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing() -> Iterator[None]:
    """Modules are never garbage, and searching them for it is a third of their loading time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
