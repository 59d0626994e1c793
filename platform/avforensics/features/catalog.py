"""Which clips of a manifest the store holds, which it lacks, and adding those."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import polars as pl
import torch

from avforensics import storage
from avforensics.errors import DecodeError
from avforensics.features.clips import Clips
from avforensics.features.extract import CPU, Extractors, decode, extract
from avforensics.features.imported import Imported
from avforensics.features.store import Entry, Store
from avforensics.keys import digest, file_stamps, key_of
from avforensics.media.clip import Clip
from avforensics.media.decode import probe
from avforensics.sources import code_key
from avforensics.timeline import to_frames

PART_BYTES = 256 << 20  # of features held before they are written


@dataclass(frozen=True)
class Catalog:
    """A table of `jobs` has `id`, `path` and per stream its key, which is null once the store has it."""

    cache: str
    extractors: Extractors

    # Named once, by the driver: a worker that started later could find the source files changed.
    @cached_property
    def _names(self) -> dict[str, str]:
        return {
            stream: f"{stream}-{type(extractor).__name__.lower()}-{key_of(extractor, code_key(__name__))}"
            for stream, extractor in self.extractors.items()
        }

    def store(self, stream: str) -> Store:
        return Store(storage.join(self.cache, "features", self._names[stream]))

    def stored(self) -> list[str]:
        return [name for name, extractor in self.extractors.items() if extractor.is_stored()]

    def stamp(self, manifest: pl.DataFrame) -> pl.DataFrame:
        """Add the keys: per stream, of the files that it comes from, and `key`, of all of them."""
        videos = file_stamps(manifest["path"].to_list())
        keys = dict.fromkeys([*self.stored(), "key"], videos)
        for name, extractor in self.extractors.items():
            if isinstance(extractor, Imported):
                files = file_stamps([extractor.file(clip_id) for clip_id in manifest["id"]])
                for column in (name, "key"):
                    keys[column] = [digest(a + b) for a, b in zip(keys[column], files, strict=True)]
        return manifest.with_columns(pl.Series(name, values, pl.String) for name, values in keys.items())

    def jobs(self, stamped: pl.DataFrame) -> pl.DataFrame:
        lacking = [
            pl.when(~pl.col(name).is_in(self.store(name).index()["key"].implode())).then(name)
            for name in self.stored()
        ]
        jobs = stamped.unique("key", keep="first", maintain_order=True).select("id", "path", *lacking)
        return jobs.filter(pl.any_horizontal(pl.col(self.stored()).is_not_null()))

    def estimate_bytes(self, jobs: pl.DataFrame) -> int:
        """From the declared lengths of a sample of the files."""
        lengths = []
        for path in jobs["path"].sample(min(len(jobs), 32), seed=0):
            try:
                lengths.append(int(to_frames(probe(path).duration_s or 0)))
            except DecodeError:
                continue
        per_frame = (
            n * self.extractors[name].frame_bytes() for name in self.stored() if (n := jobs[name].count())
        )
        return sum(per_frame) * sum(lengths) // max(len(lengths), 1)

    def is_heavy(self, jobs: pl.DataFrame) -> bool:
        return any(self.extractors[name].heavy and jobs[name].count() for name in self.stored())

    def wanted(self, job: dict) -> Extractors:
        return {name: self.extractors[name] for name in self.stored() if job[name] is not None}

    def add(
        self,
        jobs: Iterable[dict],
        device: torch.device = CPU,
        chunks_of: Callable[[dict], Iterable[Clip] | None] = lambda job: None,
    ) -> dict[str, str]:
        """Extract and store some jobs. Returns, by id, the failures that are not stored as the file's own."""
        entries: dict[str, list[Entry]] = {name: [] for name in self.stored()}
        passing, n_bytes = {}, 0

        def flush() -> None:
            for name, part in entries.items():
                self.store(name).write(part)
                part.clear()

        for job in jobs:
            wanted = self.wanted(job)
            try:
                sample = extract(wanted, chunks_of(job) or decode(wanted, job["path"]), job["id"], device)
            except DecodeError as error:
                if _may_pass(error):
                    passing[job["id"]] = str(error)
                else:
                    for name in wanted:
                        entries[name].append(Entry(job[name], error=str(error)))
                continue
            for name, values in sample.streams.items():
                entries[name].append(Entry(job[name], values, sample.start_frame))
                n_bytes += values.nbytes
            if n_bytes > PART_BYTES:
                flush()
                n_bytes = 0
        flush()
        return passing

    def clips(self, stamped: pl.DataFrame, passing: dict[str, str]) -> tuple[Clips, pl.DataFrame]:
        """The readable clips, and `id`, `split` and `error` of the others."""
        table, names = stamped, self.stored()
        for name in names:
            index = self.store(name).index().select(pl.all().name.prefix(f"{name}."))
            table = table.join(index, left_on=name, right_on=f"{name}.key", how="left", maintain_order="left")
        missing = pl.any_horizontal(pl.col(f"{name}.part").is_null() for name in names)
        cause = pl.col("id").replace_strict(passing, default="it could not be read", return_dtype=pl.String)
        table = table.with_columns(
            error=pl.coalesce(*[f"{name}.error" for name in names], pl.when(missing).then(cause)),
            start_frame=f"{names[0]}.start_frame",
            n_frames=pl.min_horizontal(f"{name}.n_frames" for name in names),
        )
        sources = {name: self.store(name) if name in names else e for name, e in self.extractors.items()}
        failed = pl.col("error").is_not_null()
        return Clips(table.filter(~failed), sources), table.filter(failed).select("id", "split", "error")


def _may_pass(error: DecodeError) -> bool:
    """Whether the fault is the disk's, the network's or a permission's, so that the next run tries again."""
    return isinstance(error.__cause__, OSError)
