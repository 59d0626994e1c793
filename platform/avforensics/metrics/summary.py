"""All the figures for one set of predictions."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from avforensics import predictions as prediction_files
from avforensics.datasets import links, units
from avforensics.datasets.fakeavceleb import AVERAGES
from avforensics.errors import InputError
from avforensics.metrics.detection import Ranking
from avforensics.metrics.localization import PROTOCOLS, Matching
from avforensics.ragged import Ragged

MAX_BOOTSTRAP = 10_000
MIN_PEOPLE = 8  # fewer give too few distinct draws for a percentile, so clips are resampled


def evaluate(
    predictions: pl.DataFrame,
    manifest: pl.DataFrame,
    protocol: str = "weak",
    n_bootstrap: int = 0,
    breakdown: bool = False,
) -> dict[str, Any]:
    """Score every clip of `manifest`, joined by id. Figures lie in [0, 1], or are None where undefined.

    A clip that failed or has no prediction counts as one in which nothing was found.
    `breakdown` adds `by_modality`, `by_category` and `averages`. `n_bootstrap` adds `intervals`, to each
    modality and category too, and `resampled`, which says whether they are over `identities` or `clips`.
    """
    check_settings(protocol, n_bootstrap)
    predicted = prediction_files.conform(predictions).rename({"segments": "proposals"})
    clips = manifest.drop("score", "error", strict=False).join(predicted, "id", "left", maintain_order="left")
    units.check_proposals(clips)
    scorer = _Scorer(clips, protocol)
    result = {
        **scorer.figures(np.ones(len(clips), np.int64)),
        "protocol": protocol,
        "n_clips": len(clips),
        "n_failed": int(clips["error"].is_not_null().sum()),
        "n_missing": clips["score"].null_count(),
        "n_unlabelled": clips["label"].null_count(),
    }
    bootstrap = _Bootstrap(clips, n_bootstrap) if n_bootstrap else None
    if bootstrap:
        result |= {"intervals": bootstrap.intervals(scorer), "resampled": bootstrap.unit}
    if breakdown:
        for column in ("modality", "category"):
            result[f"by_{column}"] = _by_group(scorer, clips, column, bootstrap)
        result["averages"] = _averages(result["by_category"])
    return result


def check_settings(protocol: str, n_bootstrap: int) -> None:
    if protocol not in PROTOCOLS:
        raise InputError(f"unknown protocol '{protocol}'; choose from {', '.join(PROTOCOLS)}")
    if not 0 <= n_bootstrap <= MAX_BOOTSTRAP:
        raise InputError(
            f"the number of bootstrap draws must be from 0 to {MAX_BOOTSTRAP}, not {n_bootstrap}"
        )


class _Scorer:
    def __init__(self, clips: pl.DataFrame, protocol: str) -> None:
        self.labelled = clips["label"].is_not_null().to_numpy()
        # Proposals in a forged clip whose times are unknown are neither right nor wrong.
        self.timed = (clips["segments"].is_not_null() | (clips["label"] == 0)).fill_null(False).to_numpy()
        self.ranking = Ranking(clips["label"].fill_null(0), clips["score"].fill_null(0))
        self.matching = Matching(
            Ragged.of(clips["proposals"]), Ragged.of(clips["segments"]), PROTOCOLS[protocol]
        )

    def figures(self, weights: NDArray[np.int64]) -> dict[str, Any]:
        """The figures for a set that holds clip i `weights[i]` times."""
        ap, ar = self.matching.ap(weights * self.timed), self.matching.ar(weights * self.timed)
        mean_ap, mean_ar = _mean(list(ap.values())), _mean(list(ar.values()))
        return {
            "auc": self.ranking.auc(weights * self.labelled),
            "ap": ap,
            "ar": ar,
            "map": mean_ap,
            "mar": mean_ar,
            "clip_ap": self.ranking.average_precision(weights * self.labelled),
            "challenge_score": _mean([mean_ap, mean_ar]),
        }


def _mean(values: list[Any]) -> float | None:
    return None if None in values else sum(values) / len(values)


class _Bootstrap:
    """Resamples people, since one person's clips are alike. The seed is fixed: models see the same draws."""

    def __init__(self, clips: pl.DataFrame, n_draws: int) -> None:
        self.n_draws, self.groups = n_draws, links.groups(clips, content=False).to_numpy()
        has_people = "identity" in clips.columns and clips["identity"].is_not_null().any()
        self.unit = "identities" if has_people else "clips"
        if len(np.unique(self.groups)) < MIN_PEOPLE:
            self.groups, self.unit = np.arange(len(clips)), "clips"

    def intervals(self, scorer: _Scorer, weights: NDArray[np.int64] | int = 1) -> dict[str, Any]:
        """95% percentile intervals."""
        rng, n = np.random.default_rng(0), self.groups.max(initial=-1) + 1
        draws = (np.bincount(rng.integers(n, size=n), minlength=n) for _ in range(self.n_draws))
        return _percentiles([scorer.figures(counts[self.groups] * weights) for counts in draws])


def _percentiles(draws: list[Any]) -> Any:
    if isinstance(draws[0], dict):
        return {key: _percentiles([draw[key] for draw in draws]) for key in draws[0]}
    defined = [draw for draw in draws if draw is not None]
    return np.percentile(defined, [2.5, 97.5]).tolist() if defined else None


def _by_group(
    scorer: _Scorer, clips: pl.DataFrame, column: str, bootstrap: _Bootstrap | None
) -> dict[str, Any]:
    """Each kind of forgery against all the real clips."""
    if column not in clips.columns:
        return {}
    is_real, is_fake = ((clips["label"] == label).fill_null(False) for label in (0, 1))
    groups = {}
    for name in clips[column].filter(is_fake).drop_nulls().unique().sort():
        members = is_fake & clips[column].eq_missing(name)
        weights = (members | is_real).to_numpy().astype(np.int64)
        groups[name] = {**scorer.figures(weights), "n_fake": int(members.sum())}
        if bootstrap:
            groups[name]["intervals"] = bootstrap.intervals(scorer, weights)
    return groups


def _averages(by_category: dict[str, Any]) -> dict[str, Any]:
    """FakeAVCeleb's means over categories, where all of their categories are present."""
    return {
        name: {key: _mean([by_category[member][key] for member in members]) for key in ("auc", "clip_ap")}
        for name, members in AVERAGES.items()
        if set(members) <= set(by_category)
    }
