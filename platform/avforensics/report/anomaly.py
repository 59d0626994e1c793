"""The anomaly detector's figures."""

from collections.abc import Mapping

import numpy as np
import polars as pl
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from avforensics.report.figures import COLOURS, panels


def bars(labels: pl.Series, series: Mapping[str, pl.Series]) -> Figure:
    """AUCs in [0, 1], drawn from chance."""
    figure, (axes,) = panels(1, height=0.8 + 0.2 * len(labels) * len(series) ** 0.5)
    rows, height = np.arange(len(labels)), 0.8 / len(series)
    for i, (name, values) in enumerate(series.items()):
        lengths = 100 * values.cast(pl.Float64).to_numpy() - 50
        axes.barh(rows - 0.4 + i * height, lengths, height, 50, align="edge", label=name)
    axes.set_yticks(rows, labels.to_list())
    axes.set(xlabel="AUC (50 is chance)", xlim=(None, 100), ylim=(len(labels) - 0.5, -0.5))
    if len(series) > 1:
        figure.legend(loc="outside upper right", ncols=len(series))
    return figure


def mean_curves(curves: Mapping[str, np.ndarray], n_before: int, n_edited: int) -> Figure:
    """Each of `curves` is `[clips, frames]`, with NaN beyond a clip's ends."""
    figure, (axes,) = panels(1)
    for label, values in curves.items():
        axes.plot(np.arange(values.shape[1]) - n_before, np.ma.masked_invalid(values).mean(0), label=label)
    axes.axvspan(-0.5, n_edited - 0.5, color=COLOURS[3], alpha=0.2, linewidth=0)
    axes.set(xlabel="frames from the start of the edit", ylabel="score")
    axes.legend()
    return figure


def delay_maps(
    maps: Mapping[str, ArrayLike], scores: list[float], start_frame: int, span: tuple[int, int]
) -> Figure:
    """Delay distributions `[T, 2τ + 1]` above the frame scores, on the file's frames."""
    figure, (*uppers, lowest) = panels(len(maps) + 1, 1, 1.4, sharex=True)
    for axes, (name, values) in zip(uppers, maps.items(), strict=True):
        image = np.asarray(values).T
        extent = (start_frame - 0.5, start_frame + len(scores) - 0.5, -len(image) / 2, len(image) / 2)
        axes.imshow(image, "magma", aspect="auto", origin="lower", extent=extent, vmin=0, vmax=0.8)
        axes.set_ylabel(f"{name} delay")
    lowest.plot(start_frame + np.arange(len(scores)), scores)
    lowest.set(xlabel="frame", ylabel="score", ylim=(0, 1.02))
    for axes in (*uppers, lowest):
        for edge in span:
            axes.axvline(edge - 0.5, color=COLOURS[5], linewidth=1)
    return figure
