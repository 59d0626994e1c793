"""Metrics as tables on the console."""

from typing import Any

from rich.table import Table

from avforensics.console import console
from avforensics.errors import printable

HEADLINES = {
    "auc": "AUC",
    "clip_ap": "Clip AP",
    "map": "mAP",
    "mar": "mAR",
    "challenge_score": "Challenge score",
}


def show(result: dict[str, Any]) -> None:
    """Print what `metrics.evaluate` returned, in percent."""
    out = console(stderr=False)
    where = f" of {' + '.join(result['splits'])}" if result.get("splits") else ""
    out.print(
        f"Protocol {result['protocol']}, {result['n_clips']:,} clips{where}: "
        f"{result['n_failed']:,} unreadable, {result['n_missing']:,} not predicted"
    )
    # Under another protocol, the mean of mAP and mAR is not the challenge's figure.
    hidden = () if result["protocol"] == "av-deepfake1m" else ("challenge_score",)
    headlines = {key: title for key, title in HEADLINES.items() if key not in hidden}
    out.print(_overall(result, headlines))
    groups = {"Modality": result.get("by_modality", {})}
    if list(result.get("by_category", {})) not in (list(groups["Modality"]), ["fake"]):
        groups["Category"] = result.get("by_category", {}) | result.get("averages", {})
    for heading, rows in groups.items():
        if rows:
            out.print(_breakdown(heading, rows, headlines))


def _overall(result: dict[str, Any], headlines: dict[str, str]) -> Table:
    intervals = result.get("intervals")
    table = _table("Metric", "%", *([f"95% interval over {result['resampled']}"] if intervals else []))
    rows = [(title, key, None) for key, title in headlines.items()]
    if result["map"] is not None:
        rows += [(f"{key.upper()}@{at}", key, at) for key in ("ap", "ar") for at in result[key]]
    for title, key, at in rows:
        value, *interval = (part[key][at] if at else part[key] for part in (result, intervals) if part)
        table.add_row(
            title, _percent(value), *(" to ".join(map(_percent, ends or [None])) for ends in interval)
        )
    return table


def _breakdown(heading: str, groups: dict[str, Any], headlines: dict[str, str]) -> Table:
    keys = [key for key in headlines if any(group.get(key) is not None for group in groups.values())]
    table = _table(heading, "Fakes", *(headlines[key] for key in keys))
    for name, group in groups.items():
        table.add_row(printable(name), str(group.get("n_fake", "")), *(_cell(group, key) for key in keys))
    return table


def _cell(group: dict[str, Any], key: str) -> str:
    ends = group.get("intervals", {}).get(key)
    return _percent(group.get(key)) + (f" ({' to '.join(map(_percent, ends))})" if ends else "")


def _table(*headings: str) -> Table:
    table = Table(*headings)
    table.columns[0].overflow = "fold"
    for column in table.columns[1:]:
        column.justify = "right"
    return table


def _percent(value: float | None) -> str:
    return "n/a" if value is None else f"{100 * value:.2f}"
