"""A command's output folder: one writer at a time, no loss of what was there, and none of a user's files."""

import fcntl
import hashlib
import json
import os
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

from avforensics import storage
from avforensics.errors import InputError

LOCK, STAGING, LEDGER = ".in-use", ".saving", ".written-by-avforensics.json"
LEASE_S = 60.0  # an object store has no locks, so a claim there lapses unless it is renewed


@contextmanager
def claimed(folder: str) -> Iterator[None]:
    """Refuses at once a folder that another command is writing to. A killed command leaves no claim."""
    with (_locked if storage.is_local(folder) else _leased)(storage.absolute(folder)):
        yield


@contextmanager
def _locked(folder: str) -> Iterator[None]:
    is_new, path = not os.path.exists(folder), os.path.join(folder, LOCK)
    os.makedirs(folder, exist_ok=True)
    with open(path, "a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not os.path.samestat(os.fstat(file.fileno()), os.stat(path)):  # its last owner just deleted it
                raise BlockingIOError
        except (BlockingIOError, FileNotFoundError) as error:
            raise _in_use(folder) from error
        except OSError:
            pass  # some network file systems have no locks
        try:
            yield
        finally:
            with suppress(OSError):
                os.remove(path)
                if is_new:
                    os.rmdir(folder)  # if nothing was written


@contextmanager
def _leased(folder: str) -> Iterator[None]:
    uri, done = storage.join(folder, LOCK), threading.Event()
    if storage.exists(uri) and (left_s := float(storage.read_bytes(uri)) - time.time()) > 0:
        raise InputError(f"{_in_use(folder)}; if that was killed, try again in {left_s + 1:.0f} s")

    def renew() -> None:
        storage.write_bytes(uri, str(time.time() + LEASE_S).encode())

    def keep() -> None:
        while not done.wait(LEASE_S / 4):
            with suppress(OSError):
                renew()

    renew()
    (keeper := threading.Thread(target=keep, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        keeper.join()
        storage.remove(uri)


def _in_use(folder: str) -> InputError:
    return InputError(f"another command is writing to {folder}; wait for it, or choose another output")


@contextmanager
def replacing(folder: str, last: str = "") -> Iterator[str]:
    """A folder to write in. Its files are moved into `folder` once all are whole, which takes no space."""
    staging = storage.join(folder, STAGING)
    storage.remove(staging)
    try:
        yield staging
        # Hidden files are records of what is ours, which must be there before what they name.
        for name in sorted(storage.list_files(staging), key=lambda name: (name == last, name[0] != ".")):
            storage.move(storage.join(staging, name), storage.join(folder, name))
    finally:
        storage.remove(staging)


def check(folder: str, names: Collection[str]) -> list[str]:
    """Refuse if a file of these names is not as `writing` left it. Gives the digests of those there."""
    ledger, recorded = storage.join(folder, LEDGER), list[str]()
    with suppress(ValueError):
        recorded = json.loads(storage.read_bytes(ledger)) if storage.exists(ledger) else []
    found = _digests(folder, names)
    for name in (name for name, digest in found.items() if digest not in recorded):
        raise InputError(f"this would overwrite {storage.join(folder, name)}; choose another output")
    return list(found.values())


@contextmanager
def writing(folder: str, names: Collection[str]) -> Iterator[str]:
    """`replacing`, for files that may take the place of an earlier result's and of no others."""
    with replacing(folder) as staging:
        yield staging
        new = _digests(staging, names)
        digests = [*check(folder, names), *new.values()]
        storage.write_bytes(storage.join(staging, LEDGER), json.dumps(sorted(set(digests))).encode())
    for name in set(names) - new.keys():
        storage.remove(storage.join(folder, name))


def require_start(uri: str, start: bytes) -> None:
    """Refuse to overwrite a single file, unless it starts as ours of that name do."""
    if storage.exists(uri) and not storage.read_bytes(uri).startswith(start):
        raise InputError(f"this would overwrite {uri}; choose another output")


def _digests(folder: str, names: Collection[str]) -> dict[str, str]:
    present = {name: uri for name in names if storage.exists(uri := storage.join(folder, name))}
    return {name: hashlib.sha256(storage.read_bytes(uri)).hexdigest() for name, uri in present.items()}
