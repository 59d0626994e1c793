"""GEM-TFL's two moving averages (appendix D.2): δ for the LAD prior and β for graph diffusion."""

from dataclasses import dataclass
from itertools import product

import polars as pl
from matplotlib.figure import Figure

from avforensics import storage
from avforensics.engine.lab import Lab
from avforensics.errors import InputError
from avforensics.methods.gem_tfl import GemTfl
from avforensics.report.figures import draw_curves, panels
from avforensics.studies import results
from avforensics.studies.timelines import add_timelines
from avforensics.training.trial import Trial

SHOWN = ("dev_map", "dev_auc", "test_map", "test_mar", "test_auc")
SYMBOLS = {"delta": "δ", "beta": "β"}


@dataclass(frozen=True)
class SweepEma:
    deltas: tuple[float, ...]
    betas: tuple[float, ...]
    grid: bool = False  # every pair, rather than one at a time round the method's own δ and β
    seeds: int = 1

    def run(self, lab: Lab) -> None:
        method = lab.settings.method
        if not isinstance(method, GemTfl):
            raise InputError("sweep_ema needs method=gem_tfl or method=gem_tfl_paper")
        if not (self.deltas and self.betas):
            raise InputError("study.deltas and study.betas each need a value")
        pairs = set(product(self.deltas, self.betas))
        if not self.grid:
            pairs = {(d, method.gpr.beta) for d in self.deltas} | {(method.lad.delta, b) for b in self.betas}
        own = {"method.lad.delta": method.lad.delta, "method.gpr.beta": method.gpr.beta}
        cells = []
        for delta, beta in sorted(pairs):
            changes = {"method.lad.delta": delta, "method.gpr.beta": beta}
            varied = {key: value for key, value in changes.items() if value != own[key] or self.grid}
            cells.append(({"delta": delta, "beta": beta}, varied))
        table, trials = results.run_cells(lab, cells, self.seeds)

        column = results.choice_column(table)
        summary = results.summarise(table, ["delta", "beta"], SHOWN)
        best = summary.sort(column, descending=True, maintain_order=True).row(0, named=True)
        chosen = trials[table.filter(delta=best["delta"], beta=best["beta"])["trial"][0]]
        chosen.save(lab.data(), storage.join(lab.settings.options.output, "best"))
        # Each curve holds the other coefficient fixed: at the best in a grid, else at the method's own.
        held = best if self.grid else {"delta": method.lad.delta, "beta": method.gpr.beta}
        lines = {"delta": table.filter(beta=held["beta"]), "beta": table.filter(delta=held["delta"])}
        lines = {name: line for name, line in lines.items() if len(line)}
        findings = [f"Chosen on dev: δ = {best['delta']:g}, β = {best['beta']:g}; that run is in best/."]
        findings += [results.seed_verdict(line, name, column) for name, line in lines.items()]

        page = results.open_page(lab, "GEM-TFL: the EMA sweep")
        for finding in findings:
            page.text(finding)
        page.heading("δ and β")
        page.figure(
            _curves(lines, column.removeprefix("dev_")),
            "δ moves the attribute prior; β weighs a proposal's neighbours.",
        )
        shown = results.in_percent(summary, ["delta", "beta"], SHOWN)
        page.table(shown)
        page.heading("The prior over training")
        firsts = table.unique("delta", keep="first", maintain_order=True).select("delta", "trial")
        page.figure(
            _priors({delta: trials[name] for delta, name in firsts.iter_rows()}),
            "One line an attribute, first seed. A collapse, which the paper blames at large δ, shows as "
            "one line going to 1. The prior moves by about δ x steps, so a small δ does little here.",
        )
        add_timelines(page, lab.data(), {"prediction": chosen}, pseudo_labels_of=chosen)
        results.publish(lab, page, table, shown, findings)


def _curves(lines: dict[str, pl.DataFrame], figure_name: str) -> Figure:
    figure, all_axes = panels(len(lines), sharey=True, height=3)
    series = {split: f"{split}_{figure_name}" for split in ("dev", "test")}
    for axes, (name, line) in zip(all_axes, lines.items(), strict=True):
        draw_curves(axes, results.summarise(line, [name], list(series.values())), name, series)
        other = "beta" if name == "delta" else "delta"
        axes.set(xlabel=f"{SYMBOLS[name]}, at {SYMBOLS[other]} = {line[other][0]:g}")
    all_axes[0].set_ylabel(results.heading(figure_name))
    all_axes[0].legend()
    return figure


def _priors(trials: dict[float, Trial]) -> Figure:
    figure, all_axes = panels(len(trials), height=2.2, sharey=True)
    for axes, (delta, trial) in zip(all_axes, trials.items(), strict=True):
        curve = pl.DataFrame(trial.curve("phase1"))
        axes.plot(curve["step"], curve.select("^prior_.*$").to_numpy())
        axes.set(title=f"δ = {delta:g}", xlabel="step", ylim=(0, 1))
    all_axes[0].set_ylabel("prior")
    return figure
