"""How many principal components of the sync model's activations to forecast (supplement A.3)."""

from dataclasses import dataclass

import polars as pl

from avforensics.engine.lab import Lab
from avforensics.errors import InputError
from avforensics.features.extract import CPU
from avforensics.methods.sync_anomaly.pca import Pca, PcaModel
from avforensics.report.figures import draw_curves, panels
from avforensics.studies import anomaly, results
from avforensics.training.stages import model_of


@dataclass(frozen=True)
class SweepPca:
    components: tuple[int, ...]
    seeds: int = 1

    def run(self, lab: Lab) -> None:
        if not any(isinstance(stage, Pca) for stage in anomaly.method_of(lab).stages()):
            raise InputError("sweep_pca needs method.features=activations or combined, and mismatch below 1")
        if not self.components:
            raise InputError("study.components needs a value")
        cells = [({"D": d}, {"method.components": d}) for d in sorted(set(self.components))]
        table, trials = results.run_cells(lab, cells, self.seeds)
        anomaly.require_both_classes(table)
        pcas = [model_of(trial.node(Pca.name), CPU) for trial in trials.values()]
        kept = [
            float(pca.variances[:d].sum() / pca.variances.sum())
            for d, pca in zip(table["D"], pcas, strict=True)
            if isinstance(pca, PcaModel)
        ]
        table = table.with_columns(variance_kept=pl.Series(kept))
        columns = ["variance_kept", *anomaly.SHOWN]
        summary = results.summarise(table, ["D"], columns)
        finding = results.seed_verdict(table, "D", "dev_auc")

        page = results.open_page(lab, "Anomaly detection: the number of PCA projections")
        page.text(finding)
        figure, all_axes = panels(2, height=3)
        for axes, name in zip(all_axes, ("auc", "clip_ap"), strict=True):
            draw_curves(axes, summary, "D", {split: f"{split}_{name}" for split in ("dev", "test")})
            axes.set_ylabel(results.heading(name))
        all_axes[0].legend()
        page.figure(figure, "Every D is a slice of one PCA. The paper finds that accuracy falls as D grows.")
        shown = results.in_percent(summary, ["D"], columns)
        page.table(shown)
        results.publish(lab, page, table, shown, [finding])
