"""What a stage is given beyond its inputs: pretrained weights, another run's, and true segments."""

import shutil
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import polars as pl
import pytest
import torch

from avforensics.config import compose
from avforensics.errors import InputError
from avforensics.methods.base import TRUE_STREAMS, TRUTH, Model, Schedule, Stage
from avforensics.run_folder import describe
from avforensics.training import stages, truth, weights
from avforensics.training.loop import Worker


class Adopter(Model):
    def __init__(self, width):
        super().__init__()
        self.value = torch.nn.Parameter(torch.zeros(width))

    def adopt(self, weights):
        (state,) = weights.values()
        self.value.copy_(state["value"])

    def fit(self, batches):
        self.value += 1

    def loss(self, batch, progress):
        return 0 * self.value.sum()


@dataclass(frozen=True)
class Probe(Stage):
    name: ClassVar[str] = "probe"
    models: tuple[str, ...] = ()
    taught: tuple[str, ...] = ()
    width: int = 1

    def stages(self):
        return (self,)

    def inputs(self):
        return ("audio",)

    def teachers(self):
        return self.taught

    def pretrained(self):
        return self.models

    def training(self):
        return Schedule(0.1, 8, 1e-9)

    def build(self, shapes):
        return Adopter(self.width)


class PartialProbe(Probe):
    partial_truth = True


def fitted(lab, method, **changes):
    trial = lab.plan("probe", replace(lab.settings.vary(changes), method=method))
    stages.execute(trial.nodes[0], lab.data().clips, Worker())
    return trial, weights.load(trial.nodes[0].file(stages.WEIGHTS))["value"].item()


def test_pretrained_weights_come_before_fit_and_another_runs_after_it(lab, tmp_path):
    for value in (5.0, 50.0):  # the same folder with other weights is another training
        weights.save({"value": torch.tensor([value])}, str(tmp_path / "model/model.safetensors"))
        trial, found = fitted(lab, Probe((str(tmp_path / "model"),)))
        assert found == pytest.approx(value + 1)
    trial.save_model(str(tmp_path / "run"))
    tuned, found = fitted(lab, Probe(), init=str(tmp_path / "run"))
    assert (found, fitted(lab, Probe())[1]) == pytest.approx((51, 1))
    assert (
        fitted(lab, Probe(), init=str(shutil.copytree(tmp_path / "run", tmp_path / "moved")))[0].folder
        == tuned.folder
    )
    tuned.save_model(str(tmp_path / "tuned"))
    assert describe(str(tmp_path / "tuned"))["started_from"]["probe"]["init"]

    with pytest.raises(InputError, match="init= cannot use it"):
        fitted(lab, Probe(width=2), init=str(tmp_path / "run"))
    with pytest.raises(InputError, match="has the stages probe, and this method trains"):
        lab.plan("other", {"init": str(tmp_path / "run")})


def test_a_model_that_cannot_be_had_is_refused_with_the_ways_out(lab, monkeypatch):
    def offline(*args, **options):
        raise OSError("no network")

    monkeypatch.setattr("huggingface_hub.snapshot_download", offline)
    with pytest.raises(InputError, match=r"avforensics download.*profile=cpu"):
        fitted(lab, Probe(("nobody/nothing",)))


def test_true_streams_follow_segments_and_modality_and_are_zero_where_unknown(lab):
    data = lab.data()
    assert not {TRUTH, TRUE_STREAMS} & set(data.clips.sources)
    bare = data.manifest.filter(split="train", label=1)["id"][0]
    manifest = data.manifest.with_columns(pl.when(pl.col("id") != bare).then("segments"))
    data, cache, both = replace(data, manifest=manifest), lab.settings.options.cache, (TRUTH, TRUE_STREAMS)
    with pytest.raises(InputError, match="needs true segments"):
        data.with_truth(cache, *truth.wanted_by([Probe(taught=both)]))
    clips = data.with_truth(cache, *truth.wanted_by([PartialProbe(taught=both)])).clips
    clips = clips.filter(pl.col("split") == "train").select(both)
    modalities = dict(manifest.select("id", "modality").iter_rows())
    for clip_id, sample in zip(clips.table["id"], clips.read(), strict=True):
        inside, kind = sample.streams[TRUTH].any(1), modalities[clip_id]
        assert inside.any() == (kind != "real" and clip_id != bare)
        expected = np.stack([inside & (kind != "audio"), inside & (kind != "video")], 1)
        np.testing.assert_array_equal(sample.streams[TRUE_STREAMS], expected.astype(np.uint8), strict=True)


@pytest.mark.parametrize(
    ("overrides", "profile"),
    [
        ("", "cpu"),
        ("data=demo", "cpu"),
        ("data=lavdf data.root=x method=sync_anomaly profile.fused.epochs=1", "pretrained"),
        ("profile=cpu data=lavdf data.root=x", "cpu"),
    ],
)
def test_real_data_gets_pretrained_encoders_by_default(overrides, profile):
    assert compose(overrides.split())["profile"]["name"] == profile
