"""The best values of any settings of any method, by random search or Optuna, and ASHA. Chosen on dev."""

from dataclasses import dataclass

import polars as pl
from matplotlib.figure import Figure

from avforensics import storage
from avforensics.engine.lab import Lab
from avforensics.engine.search import Search
from avforensics.report.figures import panels
from avforensics.studies import results
from avforensics.training.trial import Trial

SHARE = "share_of_epochs"


@dataclass(frozen=True)
class SearchStudy(Search):
    def run(self, lab: Lab) -> None:
        found = {trial.name: (point, budget, trial) for point, budget, trial in lab.search(self, _dev_score)}
        table = pl.DataFrame(
            [
                {**point, SHARE: budget / self.budgets[-1], **results.figures_of(trial), "trial": name}
                for name, (point, budget, trial) in found.items()
            ],
            infer_schema_length=None,
        )
        column = results.choice_column(table)
        table = table.sort(SHARE, column, descending=True, maintain_order=True)
        # Only the chosen point shows its test figures, so that nobody is led to choose by them.
        table = table.with_columns(pl.when(pl.int_range(pl.len()) == 0).then(pl.col("^test_.*$")))
        chosen = found[table["trial"][0]][2]
        chosen.save(lab.data(chosen.settings), storage.join(lab.settings.options.output, "best"))
        keys = [dimension.key for dimension in self.space]
        findings = [
            f"Chosen on dev: {chosen.name}; that run is in best/.",
            f"Its dev figure is the best of {len(table)} with one seed, so it flatters; go by test.",
        ]

        page = results.open_page(lab, "A search over settings")
        for finding in findings:
            page.text(finding)
        page.figure(self._scatter(table, column), "Each point at the most epochs that it was given.")
        shown = results.in_percent(table, keys, [SHARE, column, column.replace("dev_", "test_")])
        page.table(shown)
        results.publish(lab, page, table, shown, findings)

    def _scatter(self, table: pl.DataFrame, column: str) -> Figure:
        figure, all_axes = panels(len(self.space), sharey=True)
        for axes, dimension in zip(all_axes, self.space, strict=True):
            for (share,), rung in table.group_by(SHARE, maintain_order=True):
                x = [str(value) if dimension.values else value for value in rung[dimension.key]]
                axes.scatter(x, 100 * rung[column].to_numpy(), label=f"{share:.0%} of the epochs")
            axes.set_xlabel(dimension.key)
            if dimension.log:
                axes.set_xscale("log")
        all_axes[0].set_ylabel(results.heading(column))
        all_axes[0].legend()
        return figure


def _dev_score(trial: Trial) -> float:
    figures = results.figures_of(trial)
    return figures[results.choice_column(pl.DataFrame([figures]))]
