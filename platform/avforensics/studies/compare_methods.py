"""All methods on one split, with their timelines beside the truth (GEM-TFL's appendix figure 2)."""

from dataclasses import dataclass

import polars as pl

from avforensics import metrics, storage
from avforensics.config import compose
from avforensics.engine.lab import Lab
from avforensics.errors import InputError
from avforensics.settings import Settings
from avforensics.studies import results
from avforensics.studies.timelines import add_timelines
from avforensics.training.trial import Prepared, Trial

SHOWN = ("dev_map", "test_map", "test_mar", "test_auc", "challenge_score", "new_speakers_map")


@dataclass(frozen=True)
class CompareMethods:
    methods: tuple[str, ...]
    seeds: int = 1

    def run(self, lab: Lab) -> None:
        if any(override.startswith("method=") for override in lab.settings.config["overrides"]):
            raise InputError("method cannot be set here: give study.methods")
        table, trials = results.run_cells(
            lab, [({"method": name}, _settings(lab, name)) for name in self.methods], self.seeds
        )
        further = [_further_figures(trial, lab.data(trial.settings)) for trial in trials.values()]
        table = table.hstack(
            pl.DataFrame(
                further, {"challenge_score": pl.Float64, "new_speakers_map": pl.Float64}, orient="row"
            )
        )
        firsts = {
            method: trials[name]
            for method, name in table.unique("method", keep="first", maintain_order=True)
            .select("method", "trial")
            .iter_rows()
        }
        for method, trial in firsts.items():
            trial.save(lab.data(trial.settings), storage.join(lab.settings.options.output, "runs", method))

        shown = results.in_percent(results.summarise(table, ["method"], SHOWN), ["method"], SHOWN)
        findings = [results.seed_verdict(table, "method", results.choice_column(table))]
        page = results.open_page(lab, "All methods on one split")
        page.table(shown)
        page.text(
            "The challenge score is AV-Deepfake1M's, on test. New speakers are test identities that train "
            "lacks. Only supervised reads segment times, and sync_anomaly sees no forged clip."
        )
        page.text(findings[0])
        add_timelines(page, lab.data(), firsts)
        results.publish(lab, page, table, shown, findings)


def _settings(lab: Lab, method: str) -> Settings:
    """The method with its own inputs, the user's overrides and the lab's profile, on the lab's data."""
    config = lab.settings.config
    try:
        own = compose([*config["overrides"], f"method={method}"], {"profile": config["profile"]})
    except InputError as error:
        raise InputError(f"method={method}: {error}. An override must suit all of study.methods") from error
    return Settings.of(config | {group: own[group] for group in ("method", "visual", "audio")})


def _further_figures(trial: Trial, data: Prepared) -> tuple[float | None, float | None]:
    test, found = data.manifest.filter(split="test"), trial.predictions()
    new = test.filter(~pl.col("identity").is_in(data.manifest.filter(split="train")["identity"].implode()))
    return (
        metrics.evaluate(found, test, "av-deepfake1m")["challenge_score"] if len(test) else None,
        metrics.evaluate(found, new, trial.settings.options.protocol)["map"] if len(new) else None,
    )
