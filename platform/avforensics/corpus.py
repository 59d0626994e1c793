"""The settings that need no torch: which clips, where their results go, and on what cluster."""

from dataclasses import dataclass, field
from typing import Any, Literal

import polars as pl

from avforensics import storage
from avforensics.config import Config, build, compose, vary
from avforensics.datasets import splits
from avforensics.datasets.folder import BY_FOLDER, Folder
from avforensics.datasets.further import recognise, training_rows
from avforensics.datasets.manifest import Dataset, load
from avforensics.errors import InputError


@dataclass(frozen=True)
class Cluster:
    address: str | None = None  # none: the cluster of the enclosing Ray job, or else a private local one
    workers: int = 1  # data-parallel workers a training
    cpus: int | None = None  # a worker or trial; none: an equal share
    gpus: float | None = None  # likewise
    retries: int = 3  # after a lost worker
    checkpoint_every_s: float = 60.0
    held_mb: int = 1024  # a worker keeps a training set up to this size in memory, and streams a larger one

    def __post_init__(self) -> None:
        if (
            self.workers < 1
            or (self.cpus is not None and self.cpus < 1)
            or min(self.gpus or 0, self.retries, self.held_mb) < 0
        ):
            raise InputError(f"workers and cpus must be at least 1, and the others at least 0: {self}")


@dataclass(frozen=True)
class Options:
    output: str
    cache: str
    seed: int
    subset: int | None
    split_seed: int
    leave_out: tuple[str, ...]
    init: str | None
    protocol: Literal["weak", "lavdf", "av-deepfake1m"]
    cluster: Cluster

    def __post_init__(self) -> None:
        if min(self.seed, self.split_seed) < 0:
            raise InputError("seed and split_seed must be 0 or more")


@dataclass(frozen=True)
class Corpus:
    data: Dataset
    further: tuple[Dataset, ...]  # `also` and `real`: their train splits join that of `data`
    options: Options
    config: Config = field(repr=False)

    @classmethod
    def of(cls, config: Config) -> "Corpus":
        for key in (key for key in ("output", "cache") if not config[key]):
            raise InputError(f"{key} is empty: give a folder, such as {key}=DIR")
        # Workers run in other directories, so every path is made absolute here.
        paths = {key: storage.absolute(str(config[key])) for key in ("output", "cache")}
        if config.get("face_model") not in (None, "", "builtin"):
            paths["face_model"] = storage.absolute(config["face_model"])
        if config["init"]:
            paths["init"] = storage.absolute(config["init"])
        for group in ("data", "visual", "audio"):
            for key in {"root", "run"} & config[group].keys():
                if config[group][key] is not None:
                    paths[f"{group}.{key}"] = storage.absolute(str(config[group][key]))
        config = vary(config, paths)
        config["also"] = [_further(entry, paths["cache"]) for entry in _listed(config, "also")]
        config["real"] = [_present("real", str(root)) for root in _listed(config, "real")]
        further = [build(entry, "also") for entry in config["also"]]
        further += [Folder(root, "real", BY_FOLDER) for root in config["real"]]
        options = build({key: config[key] for key in Options.__dataclass_fields__}, "", Options)
        corpus = Corpus(build(config["data"], "data"), tuple(further), options, config)
        if "data.root" in paths and not corpus.is_generated:
            _present("data.root", paths["data.root"])
        for key in ("output", "cache"):
            storage.require_folder(paths[key])
        return corpus

    def manifest(self) -> pl.DataFrame:
        """The chosen clips. Training clips whose category holds a word of `leave_out` are dropped."""
        subset, split_seed = self.options.subset, self.options.split_seed
        whole = load(self.data, split_seed=split_seed)
        table = whole if subset is None else splits.subset(whole, subset)
        if self.further:
            table = pl.concat([table, training_rows(whole, self.further, subset, split_seed)])
        for word in self.options.leave_out:
            named = pl.col("category").str.contains(word, literal=True).fill_null(False)
            if table.filter(named).is_empty():
                known = ", ".join(table["category"].drop_nulls().unique().sort())
                raise InputError(f"leave_out: no category holds {word!r}; there are: {known}")
            table = table.filter(~named | (pl.col("split") != "train"))
        return table

    @property
    def is_generated(self) -> bool:
        return getattr(self.data, "generated", False)


def data_config(entry: dict[str, Any], cache: str, where: str) -> Config:
    """The whole `data` config for an entry such as `{data: lavdf, root: DIR}`."""
    if "data" not in entry:
        raise InputError(f"each of {where} needs `data`, such as {{data:lavdf,root:DIR}}; got {entry}")
    fields = {key: value for key, value in entry.items() if key != "data"}
    return compose([f"data={entry['data']}", "profile=cpu"], {"cache": cache, "data": fields})["data"]


def _further(entry: Any, cache: str) -> Config:
    node = entry if isinstance(entry, dict) else recognise(_present("also", str(entry)))
    node = node if "_target_" in node else data_config(node, cache, "also")
    return node | {"root": storage.absolute(str(node["root"]))} if node.get("root") else node


def _listed(config: Config, key: str) -> list:
    return config[key] if isinstance(config[key], list) else [config[key]] if config[key] else []


def _present(key: str, path: str) -> str:
    if not storage.exists(path := storage.absolute(path)):
        raise InputError(f"{key}: {path} does not exist")
    return path
