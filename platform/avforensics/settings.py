"""A composed config as typed settings."""

from dataclasses import dataclass
from typing import Any

from avforensics.config import Config, build, vary
from avforensics.corpus import Corpus
from avforensics.features.extract import Extractors
from avforensics.features.framed import framed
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
    visual = framed(visual, config.get("faces", "auto"), config.get("face_model"), may_download(config))
    return {"visual": visual, "audio": audio}


def may_download(config: Config) -> bool:
    """`profile=cpu` and the generated clips work offline, and so never ask the hub for a face detector."""
    is_demo = config.get("data", {}).get("_target_", "").startswith("avforensics.datasets.demo.")
    return not is_demo and config.get("profile", {}).get("name") != "cpu"
