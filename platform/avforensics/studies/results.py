"""What every study does with its trials: a table, what the seeds can tell, and the files."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from scipy import stats

from avforensics import storage
from avforensics.config import refuse_overrides
from avforensics.console import say
from avforensics.engine.lab import Lab
from avforensics.errors import InputError
from avforensics.report.page import Page
from avforensics.report.tables import print_table, write_table
from avforensics.training.trial import Trial

FIGURES = {"map": "mAP", "mar": "mAR", "auc": "AUC", "clip_ap": "clip AP"}
MAX_LISTED_FAILURES = 50
MIN_SEEDS = 3  # for an interval: from two, it is 13 standard errors wide on either side
TEST = "(paired t-tests, 5% overall)"


def seeds_of(lab: Lab, n_seeds: int) -> range:
    if n_seeds < 1:
        raise InputError(f"study.seeds is the number of seeds, at least 1, not {n_seeds}")
    return range(lab.settings.options.seed, lab.settings.options.seed + n_seeds)


def run_cells(
    lab: Lab, cells: Sequence[tuple[dict[str, Any], Any]], n_seeds: int = 1
) -> tuple[pl.DataFrame, dict[str, Trial]]:
    """Run each cell with the same seeds. A cell is its columns in the table and its changes for `Lab.plan`.

    Gives one row a trial that succeeded, and those trials by the name in the `trial` column.
    """
    varied = [set(changes) if isinstance(changes, dict) else set() for _, changes in cells]
    always = set.intersection(*varied) if varied else ()
    refuse_overrides(lab.settings.config, always, "the study sets it in every trial")
    columns, planned = {}, []
    for labels, changes in cells:
        settings = lab.settings.vary(changes) if isinstance(changes, dict) else changes
        for seed in seeds_of(lab, n_seeds):
            name = ",".join(f"{key}={value}" for key, value in {**labels, "seed": seed}.items())
            if name not in columns:
                columns[name] = {**labels, "seed": seed}
                planned.append(lab.plan(name, settings.vary({"seed": seed})))
    trials = {trial.name: trial for trial in lab.complete(planned)}
    rows = [{**columns[name], **figures_of(trial), "trial": name} for name, trial in trials.items()]
    return pl.DataFrame(rows, infer_schema_length=None), trials


def figures_of(trial: Trial) -> dict[str, Any]:
    """`dev_map`, `test_auc` and so on, in [0, 1], and the numbers of unreadable clips."""
    metrics = trial.metrics()
    names = [*FIGURES, "n_failed"]
    return {
        f"{split}_{name}": metrics.get(split, {}).get(name) for split in ("dev", "test") for name in names
    }


def summarise(table: pl.DataFrame, by: Sequence[str], columns: Sequence[str]) -> pl.DataFrame:
    """Per cell and column: the mean over seeds, `_margin`, half its 95% interval if any, and `_values`."""
    quantiles = {n: float(stats.t.ppf(0.975, n - 1)) for n in range(MIN_SEEDS, len(table) + 1)}
    factor = pl.len().replace_strict(quantiles, default=None, return_dtype=pl.Float64) / pl.len().sqrt()
    values = pl.col(columns).cast(pl.Float64)
    return table.group_by(by, maintain_order=True).agg(
        values.mean(),
        (values.std() * factor).name.suffix("_margin"),
        values.name.suffix("_values"),
        seeds=pl.len(),
    )


def in_percent(summary: pl.DataFrame, by: Sequence[str], columns: Sequence[str]) -> pl.DataFrame:
    """For reading: `84.2`, `84.2 (83.9, 84.5)` or `84.2 ± 1.3`, under headings such as `dev mAP`."""

    def text(row: dict, column: str) -> str | None:
        if row[column] is None:
            return None
        mean, margin = f"{100 * row[column]:.1f}", row.get(f"{column}_margin")
        values = [f"{100 * value:.1f}" for value in row.get(f"{column}_values", ()) if value is not None]
        # An interval wider than the whole scale says less than the values do.
        if margin is not None and margin < 0.5:
            return f"{mean} ± {100 * margin:.1f}"
        return f"{mean} ({', '.join(values)})" if len(values) > 1 else mean

    rows = [
        {**{key: row[key] for key in by}, **{heading(column): text(row, column) for column in columns}}
        for row in summary.iter_rows(named=True)
    ]
    return pl.DataFrame(rows, infer_schema_length=None)


def heading(column: str) -> str:
    for name, label in FIGURES.items():
        if column == name or column.endswith(f"_{name}"):
            return (column.removesuffix(name) + label).replace("_", " ")
    return column.replace("_", " ")


def choice_column(table: pl.DataFrame) -> str:
    """What settings are chosen by: dev mAP, or dev AUC for a corpus without segments. Never test."""
    for column in ("dev_map", "dev_auc"):
        if not table[column].has_nulls():
            return column
    raise InputError("the dev split needs real and forged clips to choose a setting on")


def seed_verdict(table: pl.DataFrame, by: str, column: str) -> str:
    """Whether the values of `by` differ by more than seed noise, from seed-paired differences to the best."""
    means = summarise(table, [by], [column]).sort(column, descending=True, maintain_order=True)
    best, others = means[by][0], means[by][1:].to_list()
    if not others:
        return f"Only one value of {by} was tried."
    spread = 100 * (means[column][0] - means[column][-1])
    opening = f"The best {heading(column)} is at {by} = {best}, and the values span {spread:.1f} points"
    if table["seed"].n_unique() < 2:
        return f"{opening}. One seed cannot tell whether that is more than seed noise: try study.seeds=3."
    worse = []
    for value in others:
        pairs = table.filter(pl.col(by) == best).join(table.filter(pl.col(by) == value), "seed")
        gaps = (pairs[column] - pairs[f"{column}_right"]).to_numpy()
        if len(gaps) > 1:
            # The best was picked after the fact, so the level is shared among all pairs of values.
            level = 0.05 / (len(means) * len(others))
            if gaps.mean() > stats.t.isf(level, len(gaps) - 1) * gaps.std(ddof=1) / np.sqrt(len(gaps)) + 1e-9:
                worse.append(value)
    if not worse:
        return f"{opening}. All differences are within seed noise {TEST}."
    rest = "; the other differences are within seed noise" if len(worse) < len(others) else ""
    return f"{opening}. Worse beyond seed noise {TEST}: {', '.join(map(str, worse))}{rest}."


def check_output(folder: str) -> None:
    """A study replaces an earlier study's files, and no others."""
    if not storage.exists(storage.join(folder, "results.parquet")):
        for uri in filter(
            storage.exists,
            (storage.join(folder, name) for name in ("results.csv", "report.html", "failed.csv")),
        ):
            raise InputError(f"the study would overwrite {uri}; choose another output")


def open_page(lab: Lab, title: str) -> Page:
    """A report that starts by saying what was measured on."""
    settings, data = lab.settings, lab.data()
    page = Page(title)
    if settings.is_generated:
        page.notice(
            "Generated data: drawn faces and synthetic speech. This says nothing about real deepfakes."
        )
    counts = ", ".join(
        f"{n:,} {split}"
        for split in ("train", "dev", "test")
        if (n := (data.manifest["split"] == split).sum())
    )
    page.text(
        f"Data: {type(settings.data).__name__}, {counts} clips; {len(data.failed):,} could not be read. "
        f"Protocol {settings.options.protocol}; figures in percent, ± a 95% interval over seeds, "
        "or in brackets the values of two seeds."
    )
    return page


def publish(
    lab: Lab, page: Page, table: pl.DataFrame, shown: pl.DataFrame, findings: Sequence[str] = ()
) -> None:
    """Write results.csv, results.parquet, failed.csv and report.html, and print `shown` and the findings."""
    output, failed = lab.settings.options.output, lab.data().failed
    failures = pl.DataFrame({"trial": list(lab.failures), "failure": list(lab.failures.values())})
    if len(failures):
        page.heading("Failed trials")
        page.table(failures)
        table = pl.concat([table, failures], how="diagonal_relaxed")
    if len(failed):
        page.heading("Unreadable clips")
        page.text(
            "In dev and test these count as clips in which nothing was found. failed.csv lists them all."
        )
        page.table(failed.head(MAX_LISTED_FAILURES))
    for name, content in (("results.parquet", table), ("results.csv", table), ("failed.csv", failed)):
        write_table(content, storage.join(output, name))
    page.write(storage.join(output, "report.html"))
    print_table(shown)
    if len(failures):
        print_table(failures.rename({"trial": "failed trial"}))
    for line in [*findings, f"Report: {storage.join(output, 'report.html')}"]:
        say(line)
