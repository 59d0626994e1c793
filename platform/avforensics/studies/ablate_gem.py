"""What each part of GEM-TFL adds, and the number of attributes and the prior's start (appendix table 2)."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from avforensics.engine.lab import Lab
from avforensics.errors import InputError
from avforensics.methods.gem_tfl import GemTfl
from avforensics.studies import results

SHOWN = ("dev_map", "dev_mar", "test_map", "test_mar", "test_auc")
PARTS = ("lad", "tcr", "gpr", "phase2")


def _with(*parts: str, **more: Any) -> dict[str, Any]:
    changes = {f"method.{part}.enabled": part in parts for part in PARTS}
    return changes | {f"method.{key.replace('__', '.')}": value for key, value in more.items()}


@dataclass(frozen=True)
class AblateGem:
    attributes: tuple[int, ...]
    inits: tuple[str, ...]
    phase2: bool = False  # also in the tables of attributes and initialisations
    seeds: int = 1

    def run(self, lab: Lab) -> None:
        if not isinstance(lab.settings.method, GemTfl):
            raise InputError("ablate_gem needs method=gem_tfl or method=gem_tfl_paper")
        parts = PARTS if self.phase2 else PARTS[:-1]
        tables = {
            "parts": {
                "MIL": _with(),
                "+LAD": _with("lad"),
                **{
                    f"+TCR {solver}": _with("lad", "tcr", tcr__solver=solver)
                    for solver in ("ips", "kl_project")
                },
                "+GPR": _with("lad", "tcr", "gpr"),
                "+phase 2": _with(*PARTS),
            },
            "attributes": {f"m = {m}": _with(*parts, lad__attributes=m) for m in self.attributes},
            "prior": {init: _with(*parts, lad__init=init) for init in self.inits},
        }
        cells = [
            ({"table": title, "variant": name}, changes)
            for title, rows in tables.items()
            for name, changes in rows.items()
        ]
        table, _ = results.run_cells(lab, cells, self.seeds)
        shown = results.in_percent(
            results.summarise(table, ["table", "variant"], SHOWN), ["table", "variant"], SHOWN
        )

        page, findings = results.open_page(lab, "GEM-TFL: ablations"), []
        for (title,), rows in table.group_by("table", maintain_order=True):
            findings.append(results.seed_verdict(rows, "variant", results.choice_column(rows)))
            page.heading(str(title).capitalize())
            page.table(shown.filter(pl.col("table") == title).drop("table"))
            page.text(findings[-1])
        results.publish(lab, page, table, shown, findings)
