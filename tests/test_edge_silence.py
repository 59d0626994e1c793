"""A data set whose fakes give themselves away by silence at one end: the audit sees it, a model cannot."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from avforensics import audit
from avforensics.media.decode import read_clip
from avforensics.media.encode import write_clip
from avforensics.run import Run

N_SILENT = 400  # 25 ms


def with_silence(clip, end):
    audio = np.roll(clip.audio, N_SILENT) if end == "leading" else clip.audio.copy()
    audio[slice(N_SILENT) if end == "leading" else slice(-N_SILENT, None)] = 0
    return replace(clip, audio=audio)


@pytest.mark.slow
@pytest.mark.parametrize("end", ["leading", "trailing"])
def test_a_real_clip_is_not_called_fake_for_silence(make_lab, tmp_path, end):
    demo = make_lab("data.n_clips=160").settings.data
    root = Path(shutil.copytree(demo.generate(), tmp_path / "data"))
    for name, label in demo.manifest().select("id", "label").iter_rows():
        clip = read_clip(root / name)
        write_clip(str(root / name), with_silence(clip, end) if label else clip)
    sizes = ["profile.gem_tfl.width=32", "profile.gem_tfl.phase1.epochs=8", "method.phase2.enabled=false"]
    lab = make_lab("data=lavdf", f"data.root={root}", "method=gem_tfl", *sizes)
    manifest = lab.data().manifest

    measured = pl.DataFrame(
        [{"id": name, **audit.inspect(path)} for name, path in manifest.select("id", "path").iter_rows()]
    )
    assert audit.summarise(manifest, measured)["shortcuts"][f"{end}_silence"]["flagged"]

    lab.train(trial := lab.plan("silence"))
    trial.save(lab.data(), str(tmp_path / "run"))
    scores = []
    for i, name in enumerate(manifest.filter(pl.col("split") != "train", label=0)["id"]):
        write_clip(
            silenced := str(tmp_path / f"{i}.mp4"), with_silence(read_clip(f"{demo.folder}/{name}"), end)
        )
        scores.append([(f"a{i}", str(root / name)), (f"b{i}", silenced)])
    plain, silenced = (
        Run(str(tmp_path / "run")).predict(videos)["score"] for videos in zip(*scores, strict=True)
    )
    print(
        end,
        len(plain),
        plain.mean(),
        silenced.mean(),
        (plain > 0.5).sum(),
        (silenced > 0.5).sum(),
        trial.metrics()["test"]["auc"],
    )
    assert trial.metrics()["test"]["auc"] > 0.9
    assert silenced.mean() < plain.mean() + 0.05
    assert (silenced > 0.5).sum() <= (plain > 0.5).sum() + 1
