from types import SimpleNamespace

import polars as pl
import pytest

from avforensics.datasets.manifest import SCHEMA, load
from avforensics.errors import InputError


def outside(n_clips=None, **columns):
    """An adapter from outside the package, which gives only some columns."""
    n_clips = n_clips or len(next(iter(columns.values())))
    table = pl.DataFrame({"path": [f"/clips/{index}.mp4" for index in range(n_clips)], **columns})
    return SimpleNamespace(manifest=lambda: table)


def test_left_out_columns_are_filled_in():
    table = load(outside(segments=[[], [[2.0, 3.0], [1.0, 1.0]], None]))
    assert table.schema == SCHEMA
    assert table.select("label", "segments", "modality", "category").rows() == [
        (0, [], "real", "real"),
        (1, [[2, 3], [1, 1]], None, "fake"),
        (None, None, None, None),
    ]


def test_made_splits_share_no_identity_and_ignore_order_and_the_training_seed():
    dataset = outside(identity=[f"p{index % 100}" for index in range(1000)])
    table = load(dataset)
    assert table.n_unique(["identity", "split"]) == 100
    assert dict(table["split"].value_counts().rows()) == {"train": 700, "dev": 150, "test": 150}
    assert load(SimpleNamespace(manifest=dataset.manifest().reverse), seed=7).rows()[::-1] == table.rows()
    assert not load(dataset, split_seed=1).equals(table)


@pytest.mark.parametrize("n_identities", [1, 2, 3])
def test_each_split_gets_an_identity_while_there_are_any(n_identities):
    dataset = outside(identity=["big"] * 50 + [f"p{index}" for index in range(1, n_identities)])
    assert set(load(dataset)["split"]) == set(["train", "dev", "test"][:n_identities])


def test_a_forgery_stays_with_its_original():
    table = load(outside(original=[None] * 30 + [f"/clips/{index}.mp4" for index in range(30)]))
    assert table["split"][:30].equals(table["split"][30:])


def test_a_missing_dev_split_comes_out_of_train_only():
    table = load(outside(split=["test"] * 5 + ["train"] * 100))
    assert dict(table["split"].value_counts().rows()) == {"train": 90, "dev": 10, "test": 5}
    assert set(table["split"][:5]) == {"test"}


def test_subsets_are_stratified_seeded_and_nested():
    dataset = outside(split=["train", "dev"] * 500, label=[0] * 4 + [1] * 996)
    small, large = load(dataset, subset=20), load(dataset, subset=100)
    assert sorted(small.group_by("split", "label").len()["len"]) == [1, 1, 9, 9]
    assert set(small["id"]) < set(large["id"])
    assert load(dataset, subset=20).equals(small)
    assert not load(dataset, subset=20, seed=1).equals(small)
    assert len(load(dataset, subset=5000)) == 1000
    with pytest.raises(InputError, match="at least 1"):
        load(dataset, subset=0)


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"id": ["a", "a"]}, "row 2: 'id' is 'a'; expected each clip once"),
        ({"label": [0, 2]}, "row 2: 'label' is 2"),
        ({"split": ["train", "holdout"]}, "'holdout'"),
        ({"split": ["train", None]}, "a split for every clip"),
        ({"segments": [[[2.0, 1.0]]]}, "start <= end"),
        ({"segments": [[[1.0, float("nan")]]]}, "start <= end"),
        ({"segments": [[[1.0, 2.0, 3.0]]]}, "pairs"),
        ({"segments": [[[1.0, 2.0]]], "label": [0]}, "both real and forged"),
        ({"modality": ["real"], "label": [1]}, "both real and forged"),
        ({"declared_frames": ["7.5"]}, "a whole number"),
        ({"declared_frames": ["many"]}, "a whole number"),
    ],
)
def test_a_bad_cell_is_named(columns, cause):
    with pytest.raises(InputError, match=cause):
        load(outside(**columns))
