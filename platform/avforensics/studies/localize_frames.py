"""Does the score peak on a few forged frames (supplement A.7)? Real clips are edited in memory."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
import polars as pl
from scipy.stats import hypergeom

from avforensics.engine.lab import Lab
from avforensics.errors import InputError
from avforensics.media.edits import EditMix, apply_edits, draw_edits
from avforensics.report.anomaly import delay_maps, mean_curves
from avforensics.run import Run
from avforensics.studies import anomaly, results
from avforensics.studies.probing import Subject, trained_run
from avforensics.timeline import to_seconds
from avforensics.training.batches import collate
from avforensics.training.loop import Worker

CLIPS_PER_TASK = 40
N_EXAMPLES = 3
AROUND_FRAMES = 15  # on each side of the edit, in the mean curve
SHOWN = ("top_k", "unedited", "chance")


@dataclass(frozen=True)
class LocalizeFrames:
    frames: int = 5  # of an edit
    top_k: int = 5
    split: Literal["dev", "test"] = "test"

    def __post_init__(self) -> None:
        if min(self.frames, self.top_k) < 1:
            raise InputError("study.frames and study.top_k must be at least 1")

    def run(self, lab: Lab) -> None:
        anomaly.method_of(lab)
        real = lab.data().clips.table.filter(split=self.split, label=0).select("id", "path")
        if real.is_empty():
            raise InputError(f"the {self.split} split has no readable real clip to edit")
        folder, real = trained_run(lab), real.with_row_index("number")
        tasks = {
            f"clips-{part['number'][0]}": partial(self._measure, folder, part, lab.settings.options.seed)
            for part in real.iter_slices(CLIPS_PER_TASK)
        }
        rows = [row for part in lab.map(tasks, f"Editing {len(real)} clips").values() for row in part]
        edited = [row for row in rows if row["error"] is None]
        if not edited:
            raise InputError(f"no clip could be edited; {rows[0]['id']}: {rows[0]['error']}")
        table = pl.DataFrame(rows, infer_schema_length=None).drop("around", "example", strict=False)

        done = table.drop_nulls("top_k")
        summary = (
            pl.concat([done.with_columns(edit=pl.lit("all")), done.sort("edit")])
            .group_by("edit", maintain_order=True)
            .agg(pl.col(SHOWN).mean(), clips=pl.len())
        )
        overall = summary.row(0, named=True)
        finding = (
            f"One of the {self.top_k} highest-scoring frames lies in the {self.frames}-frame edit in "
            f"{overall['top_k']:.1%} of {len(done)} clips ({len(rows) - len(done)} more were left out). "
            f"Chance is {overall['chance']:.1%} for random frames, and {overall['unedited']:.1%} for "
            "the same span of the unedited clip."
        )
        page = results.open_page(lab, "Anomaly detection: localizing a few forged frames")
        page.text(finding)
        shown = results.in_percent(summary, ["edit", "clips"], SHOWN)
        page.table(shown)
        curves = {key: np.array([row["around"][key] for row in edited], float) for key in edited[0]["around"]}
        page.figure(
            mean_curves(curves, AROUND_FRAMES, self.frames), "The mean frame score. The edit is shaded."
        )
        for row in edited[:N_EXAMPLES]:
            if "example" in row:
                figure = delay_maps(**row["example"], span=(row["start"], row["start"] + self.frames))
                page.figure(figure, f"{row['id']}, among the first clips of the split; its edit is marked.")
        results.publish(lab, page, table, shown, [finding])

    def _measure(self, folder: str, clips: pl.DataFrame, seed: int, worker: Worker) -> list[dict[str, Any]]:
        run, rows = Run(folder, worker.device), []
        for number, clip_id, path in clips.iter_rows():
            try:
                row = self._edit(Subject(run, path), (seed << 32) + 2 * number, number < N_EXAMPLES)
                rows.append({"id": clip_id, "error": None, **row})
            except InputError as error:
                rows.append({"id": clip_id, "error": str(error)})
        return rows

    def _edit(self, subject: Subject, seed: int, is_example: bool) -> dict[str, Any]:
        run, clip = subject.run, subject.clip
        length_s = float(to_seconds(self.frames))
        (edit,) = draw_edits(
            clip, EditMix(["replace"], ["video"], min_s=length_s, max_s=length_s, max_edits=1), seed
        )
        forged = apply_edits(clip, [edit], seed + 1, mouth=subject.mouth()).clip
        samples = [subject.sample(forged), subject.sample(clip)]
        first, n_frames = samples[0].start_frame, samples[0].n_frames
        scores = run.detect(samples).frame_scores.cpu().numpy()
        top = first + np.argsort(-scores, axis=1, kind="stable")[:, : self.top_k]
        hits = ((top >= edit.start) & (top < edit.end)).sum(1)
        padded = np.pad(scores, ((0, 0), (AROUND_FRAMES, AROUND_FRAMES)), constant_values=np.nan)
        around = padded[:, edit.start - first : edit.end - first + 2 * AROUND_FRAMES].tolist()
        row = {
            "edit": edit.video,
            "start": edit.start,
            "top_k": bool(hits[0]),
            "unedited": bool(hits[1]),
            "chance": float(hypergeom.sf(0, n_frames, self.frames, min(self.top_k, n_frames))),
            "around": {"edited": around[0], "unedited": around[1]},
        }
        if is_example:
            streams = run.enrich(collate(samples[:1]).to(run.device)).streams
            maps = {"observed": streams["delays"][0].float().softmax(1).tolist()}
            if "delays_expected" in streams:
                maps["predicted"] = streams["delays_expected"][0].tolist()
            row["example"] = {"maps": maps, "scores": scores[0].tolist(), "start_frame": first}
        return row
