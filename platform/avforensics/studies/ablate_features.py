"""The anomaly detector's feature sets (supplement A.4), and what the direct mismatch adds to them."""

from dataclasses import dataclass

import polars as pl

from avforensics.engine.lab import Lab
from avforensics.errors import InputError
from avforensics.methods.sync_anomaly import Features
from avforensics.report.anomaly import bars
from avforensics.studies import anomaly, results


@dataclass(frozen=True)
class AblateFeatures:
    features: tuple[Features, ...]  # each as in the paper: the forecast's surprise alone
    mismatches: tuple[float, ...]  # each with the method's own feature set
    seeds: int = 1

    def run(self, lab: Lab) -> None:
        own = anomaly.method_of(lab).features
        settings = [(name, 0.0) for name in self.features] + [(own, share) for share in self.mismatches]
        if not settings:
            raise InputError("study.features or study.mismatches needs a value")
        cells: list[tuple[dict, dict]] = [
            (
                {"evidence": f"{name} + {share:g} mismatch" if share else name},
                {"method.mismatch": share} | ({} if name == own else {"method.features": name}),
            )
            for name, share in settings
        ]
        if "distribution" in self.features:
            as_printed = {
                "method.features": "distribution",
                "method.mismatch": 0,
                "method.forecast.score": "nll",
            }
            cells.insert(0, ({"evidence": "distribution, by NLL"}, as_printed))
        table, trials = results.run_cells(lab, cells, self.seeds)
        anomaly.require_both_classes(table)
        kinds = [trial.metrics().get("test", {}).get("by_modality", {}) for trial in trials.values()]
        by_modality = {f"test_{name}_auc": [row[name]["auc"] for row in kinds] for name in kinds[0]}
        table = table.with_columns(pl.Series(name, values) for name, values in by_modality.items())
        columns = [*anomaly.SHOWN, *by_modality]
        summary = results.summarise(table, ["evidence"], columns)
        finding = results.seed_verdict(table, "evidence", "dev_auc")

        page = results.open_page(lab, "Anomaly detection: feature sets")
        page.text(finding)
        page.figure(
            bars(summary["evidence"], {split: summary[f"{split}_auc"] for split in ("dev", "test")}),
            "All rows of a seed share one sync model. Mismatch is its own logit, with no forecast.",
        )
        shown = results.in_percent(summary, ["evidence"], columns)
        page.table(shown)
        results.publish(lab, page, table, shown, [finding])
