"""Files by local path or by Arrow or fsspec URI. Every write is atomic."""

import os
import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from itertools import islice

import pyarrow as pa
import pyarrow.fs as pafs

from avforensics.errors import InputError

ARROW_SCHEMES = {"s3", "gs", "gcs", "hdfs", "abfs", "abfss"}
LIST_ABOVE = 200  # for more remote files than this, one listing beats a request each


def is_local(uri: str) -> bool:
    return "://" not in uri or uri.startswith("file://")


def absolute(uri: str | os.PathLike[str]) -> str:
    """The form that means the same in every process, whatever its working directory."""
    if not (uri := os.fspath(uri)):
        raise InputError("a path is empty; write . for the current folder")
    return os.path.abspath(os.path.expanduser(uri.removeprefix("file://"))) if is_local(uri) else uri


def join(uri: str, *parts: str) -> str:
    base, mark, query = (uri, "", "") if is_local(uri) else uri.partition("?")
    return "/".join([base.rstrip("/"), *parts]) + mark + query


def folder_of(uri: str) -> str:
    """The folder that holds an absolute path or URI."""
    location, mark, query = (uri, "", "") if is_local(uri) else uri.partition("?")
    return f"{location.rpartition('/')[0] or '/'}{mark}{query}"


@cache
def _arrow_filesystem(bucket_uri: str) -> pafs.FileSystem:
    return pafs.FileSystem.from_uri(bucket_uri)[0]


def resolve(uri: str) -> tuple[pafs.FileSystem, str]:
    """The Arrow file system behind a path or URI, and the path within it."""
    if is_local(uri):
        return pafs.LocalFileSystem(), absolute(uri)
    scheme, rest = uri.split("://", 1)
    try:
        if scheme in ARROW_SCHEMES:
            # Only the bucket is parsed as a URI, since file names hold spaces and accents.
            location, mark, query = rest.partition("?")
            host, _, path = location.partition("/")
            bucket = "" if scheme == "hdfs" else host.split("@")[0 if scheme.startswith("abfs") else -1]
            return _arrow_filesystem(f"{scheme}://{host}{mark}{query}"), f"{bucket}/{path}".rstrip("/")
        import fsspec

        filesystem, path = fsspec.url_to_fs(uri)
    except (ImportError, ValueError) as error:
        raise InputError(f"cannot open {uri}: {error}") from error
    return pafs.PyFileSystem(pafs.FSSpecHandler(filesystem)), path


def info(uri: str) -> pafs.FileInfo:
    filesystem, path = resolve(uri)
    return filesystem.get_file_info(path)


def infos(uris: Sequence[str]) -> list[pafs.FileInfo]:
    """`info` for many files. One that cannot be reached counts as missing: its reader will name the cause."""
    known = {}
    if len(uris) > LIST_ABOVE and not is_local(uris[0]):
        folder = os.path.commonprefix(list(uris)).rpartition("/")[0]  # noqa: RUF071
        if folder.count("/") >= 2:
            filesystem, path = resolve(folder + "".join(uris[0].partition("?")[1:]))
            listing = filesystem.get_file_info(pafs.FileSelector(path, allow_not_found=True, recursive=True))
            known = {entry.path: entry for entry in listing}

    def look(uri: str) -> pafs.FileInfo:
        try:
            return (known and known.get(resolve(uri)[1])) or info(uri)
        except OSError:
            return pafs.FileInfo(uri, pafs.FileType.NotFound)

    return list(map(look, uris))


def exists(uri: str) -> bool:
    return info(uri).type != pafs.FileType.NotFound


def first_present(uris: Iterable[str]) -> list[str]:
    """One of the first few files that exists, to stand for them all."""
    return list(islice(filter(exists, islice(uris, 20)), 1))


def is_dir(uri: str) -> bool:
    return info(uri).type == pafs.FileType.Directory


def require_folder(uri: str) -> None:
    """Refuse a place for output that is a file. It need not exist yet."""
    if info(uri).is_file:
        raise InputError(f"{uri} is a file, not a folder")


def list_files(uri: str, recursive: bool = True) -> list[str]:
    """Sorted names of the files under a folder, relative to it. A missing folder has none."""
    filesystem, path = resolve(uri)
    found = filesystem.get_file_info(pafs.FileSelector(path, allow_not_found=True, recursive=recursive))
    return sorted(_path_of(entry)[len(path) :].lstrip("/") for entry in found if entry.is_file)


def _path_of(entry: pafs.FileInfo) -> str:
    try:
        return entry.path
    except UnicodeDecodeError as error:  # no such name can be opened, but it must not cost the others
        return spelled_out(error.object.decode(errors="surrogateescape"))


def spelled_out(name: str) -> str:
    """A file's name with the bytes that are not UTF-8 written as in a URI, such as %E9."""
    return re.sub("[\udc80-\udcff]", lambda byte: f"%{ord(byte[0]) & 0xFF:02X}", name)


def open_input(uri: str) -> pa.NativeFile:
    """A seekable binary file."""
    filesystem, path = resolve(uri)
    return filesystem.open_input_file(path)


def read_bytes(uri: str) -> bytes:
    if not info(uri).is_file:
        raise InputError(f"{uri}: {'is a folder' if is_dir(uri) else 'no such file'}")
    with open_input(uri) as file:
        return file.read()


@contextmanager
def open_output(uri: str) -> Iterator[pa.NativeFile]:
    """A binary file that appears under its name only once it is whole."""
    filesystem, path = resolve(uri)
    folder, _, name = path.rpartition("/")
    filesystem.create_dir(folder or "/")
    scratch = f"{folder}/.{name[:100]}.{uuid.uuid4().hex[:8]}.partial"
    try:
        with filesystem.open_output_stream(scratch, compression=None) as file:
            yield file
        filesystem.move(scratch, path)
    except BaseException:
        with suppress(OSError):
            filesystem.delete_file(scratch)
        raise


def write_bytes(uri: str, data: bytes) -> None:
    with open_output(uri) as file:
        file.write(data)


def move(source: str, target: str) -> None:
    """Within one file system. A file at `target` is replaced."""
    filesystem, path = resolve(target)
    filesystem.create_dir(path.rpartition("/")[0] or "/")
    filesystem.move(resolve(source)[1], path)


def remove(uri: str) -> None:
    """Delete a file or a folder of our own making, if it is there."""
    filesystem, path = resolve(uri)
    with suppress(FileNotFoundError):
        (filesystem.delete_dir if is_dir(uri) else filesystem.delete_file)(path)
