"""A composed config as typed settings."""

from dataclasses import dataclass, replace
from typing import Any

from avforensics.config import DEMO, Config, build, vary
from avforensics.corpus import Corpus
from avforensics.features.extract import Extractors
from avforensics.features.framed import framed
from avforensics.features.pixels import Pixels
from avforensics.methods.base import Method


@dataclass(frozen=True)
class Settings(Corpus):
    extractors: Extractors
    method: Method

    @classmethod
    def of(cls, config: Config) -> "Settings":
        corpus = Corpus.of(config)
        method = build(corpus.config["method"], "method")
        return cls(
            corpus.data, corpus.further, corpus.options, corpus.config, extractors_of(corpus.config), method
        )

    def vary(self, changes: dict[str, Any]) -> "Settings":
        return Settings.of(vary(self.config, changes))


def extractors_of(config: Config) -> Extractors:
    visual, audio = (build(config[stream], stream) for stream in ("visual", "audio"))
    faces = config.get("faces", "auto")
    if faces == "auto" and _is_demo(config) and isinstance(visual, Pixels):
        visual = replace(visual, faces="find")  # drawn faces have no landmarks to find
    visual = framed(visual, faces, config.get("face_model"), may_download(config))
    return {"visual": visual, "audio": audio}


def may_download(config: Config) -> bool:
    """`profile=cpu` and the generated clips work offline, and so never ask the hub for a face detector."""
    return not _is_demo(config) and config.get("profile", {}).get("name") != "cpu"


def _is_demo(config: Config) -> bool:
    return config.get("data", {}).get("_target_") == DEMO
