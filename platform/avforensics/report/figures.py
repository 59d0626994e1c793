"""Figures that several studies draw."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import matplotlib
import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")

matplotlib.rcParams.update(
    {
        "text.parse_math": False,  # a file's name may hold dollar signs
        "font.size": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.prop_cycle": f"cycler(color={list(COLOURS)})",
        "legend.frameon": False,
    }
)


def panels(n: int, columns: int = 3, height: float = 2.6, **shared: bool) -> tuple[Figure, list[Axes]]:
    columns = min(n, columns)
    rows = -(-n // columns)
    figure = Figure((9.5 if n > 1 else 6, height * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)  # type: ignore[call-overload]
    for unused in axes[n:]:
        unused.remove()
    return figure, axes[:n]


def draw_curves(axes: Axes, summary: pl.DataFrame, x: str, series: Mapping[str, str]) -> None:
    """Percentages against the evenly spaced values of `x`. `series` gives each label's column of `summary`.

    A column `<name>_margin`, as `results.summarise` makes it, is drawn as error bars.
    """
    for label, column in series.items():
        values = 100 * summary[column].cast(pl.Float64).to_numpy()
        margins = summary.get_column(f"{column}_margin", default=None)
        errors = None if margins is None or margins.has_nulls() else 100 * margins.to_numpy()
        axes.errorbar(range(len(summary)), values, errors, marker="o", markersize=4, capsize=3, label=label)
    axes.set_xticks(range(len(summary)), [f"{v:g}" if isinstance(v, float) else str(v) for v in summary[x]])
    axes.set_xlabel(x)
    axes.grid(axis="y", alpha=0.3)


@dataclass(frozen=True)
class Timeline:
    name: str
    duration_s: float
    rows: Mapping[str, Sequence[Sequence[float]]]  # by label, [confidence, start_s, end_s]


def timelines(clips: Sequence[Timeline]) -> Figure:
    """One panel a clip and one row a source. A segment is as opaque as it is confident."""
    labels = list(clips[0].rows)
    figure, all_axes = panels(len(clips), 2, 0.55 + 0.22 * len(labels))
    for clip, axes in zip(clips, all_axes, strict=True):
        for row, segments in enumerate(clip.rows.values()):
            colour = "#222222" if row == 0 else COLOURS[(row - 1) % len(COLOURS)]
            for confidence, start_s, end_s in segments:
                alpha = float(np.clip(confidence, 0, 1))
                axes.barh(row, end_s - start_s, 0.75, start_s, color=colour, alpha=alpha, linewidth=0)
        axes.set(xlim=(0, clip.duration_s), ylim=(len(labels) - 0.5, -0.5))
        axes.set_yticks(range(len(labels)), labels)
        axes.set_title(clip.name[-60:], loc="left", fontsize=8)
    figure.supxlabel("seconds", fontsize=9)
    return figure
