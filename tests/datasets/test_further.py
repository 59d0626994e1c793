import json

import pytest

from avforensics.config import compose
from avforensics.corpus import Corpus
from avforensics.errors import InputError


def put(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)
    return root


def lavdf(root, *clips):
    """Each clip is its file, speaker and original."""
    records = [
        {"file": file, "split": file.split("/")[0], "speaker": who, "original": of, "n_fakes": int(bool(of))}
        for file, who, of in clips
    ]
    return put(
        root, {"metadata.json": json.dumps(records)} | {file: f"{root}/{file}" for file, _, _ in clips}
    )


@pytest.fixture
def manifest(tmp_path):
    clips = [("train/1.mp4", "ann", None), ("dev/2.mp4", "bo", None), ("test/3.mp4", "cy", None)]
    root = lavdf(tmp_path / "main", *clips)
    return lambda *overrides: Corpus.of(compose(["data=lavdf", f"data.root={root}", *overrides])).manifest()


def test_only_train_splits_join_and_nothing_linked_to_dev_or_test(manifest, tmp_path):
    other = lavdf(
        tmp_path / "Léa's (2)",
        ("train/1.mp4", "ann", None),
        ("train/2.mp4", "bo", None),
        ("train/3.mp4", None, "train/2.mp4"),
        ("train/4.mp4", None, "test/3.mp4"),
        ("train/5.mp4", "di", "dev/2.mp4"),  # its own set's clip of that name
        ("dev/2.mp4", "ed", None),
    )
    copy = (tmp_path / "main/test/3.mp4").read_text()
    real = put(tmp_path / "real", {"train/flo/1.mp4": "a", "train/cy/1.mp4": "b", "test/gil/1.mp4": "c"})
    flat = put(tmp_path / "flat", {"1.mp4": "d", "2.mp4": copy})
    table = manifest(f"also=[{other}]", f"real=[{real},{flat}]")
    assert table[:3].equals(manifest())
    assert table[3:].select("id", "split", "label").rows() == [
        ("also-1/train/1.mp4", "train", 0),
        ("also-1/train/5.mp4", "train", 1),
        ("also-2/train/flo/1.mp4", "train", 0),
        ("also-3/1.mp4", "train", 0),
    ]


def test_an_entry_is_a_path_or_a_data_config_and_needs_labels(manifest, tmp_path):
    folder = put(tmp_path / "clips", {"train/1.mp4": "a", "dev/2.mp4": "b"})
    assert manifest(f"also=[{{data:folder,root:{folder},label:fake}}]")["label"].to_list() == [0, 0, 0, 1]
    with pytest.raises(InputError, match="give it as real="):
        manifest(f"also={folder}")
    with pytest.raises(InputError, match=r"real: .*typo does not exist"):
        manifest(f"real={tmp_path}/typo")
