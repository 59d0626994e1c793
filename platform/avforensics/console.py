"""What a command shows while it works. It goes to standard error, and results to standard output."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from avforensics.errors import printable

LOG_EVERY_S = 20.0
N_FAILURES = 5
UNFOLDED_COLUMNS = 240
Update = Callable[[float, str], None]  # how much is done, and a note


def console(stderr: bool = True) -> Console:
    """Names of users' files are text, never markup. In a file or pipe, tables are not folded."""
    out = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not out.is_terminal:
        out.width = UNFOLDED_COLUMNS
    return out


def say(line: str, stderr: bool = True) -> None:
    console(stderr).print(printable(line), soft_wrap=True)


def say_failures(causes: Iterable[tuple[str, str]]) -> None:
    for name, cause in islice(causes, N_FAILURES):
        say(f"  {name}: {cause}")


def counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'s' * (n != 1)}"


def size(n_bytes: float) -> str:
    unit, scale = next(pair for pair in (("TB", 1e12), ("GB", 1e9), ("MB", 0)) if n_bytes >= pair[1])
    return f"{n_bytes / (scale or 1e6):.1f} {unit}"


@contextmanager
def progress(title: str, total: float) -> Iterator[Update]:
    """A bar on a terminal; in a log, a line now and then."""
    began = logged = time.monotonic()
    out = console()
    columns = (
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[note]}", markup=False),
    )
    with Progress(
        TextColumn("{task.description}", markup=False),
        *columns,
        console=out,
        transient=True,
        disable=not out.is_terminal,
    ) as bar:
        task = bar.add_task(title, total=total, note="")

        def update(done: float, note: str) -> None:
            nonlocal logged
            bar.update(task, completed=done, note=note)
            if not out.is_terminal and time.monotonic() - logged >= LOG_EVERY_S:
                logged = time.monotonic()
                say(f"{title}: {done / total:.0%} {note}".rstrip())

        yield update
    if (taken_s := time.monotonic() - began) >= 1:
        say(f"{title}: done in {taken_s:.0f} s")
