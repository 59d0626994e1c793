import shutil
from pathlib import Path

import numpy as np
import pytest

from avforensics.errors import DecodeError, InputError
from avforensics.features.catalog import Catalog
from avforensics.features.imported import Imported
from avforensics.features.log_mel import LogMel


def clock(n_steps, fps):
    """Features whose value is the time of their step's middle."""
    return np.repeat((np.arange(n_steps)[:, None] + 0.5) / fps, 3, 1)


@pytest.fixture
def root(tmp_path):
    (tmp_path / "made" / "deep").mkdir(parents=True)
    for n_frames, name in enumerate(["a", "b", "deep/c d"], 20):
        np.save(tmp_path / "made" / name, clock(2 * n_frames, 50))
    return tmp_path / "made"


@pytest.mark.parametrize(("fps", "tolerance_s"), [(25, 1e-9), (50, 1e-9), (29.97, 0.005), (6.25, 0.061)])
def test_any_rate_lands_on_the_common_clock(root, fps, tolerance_s):
    np.save(root / "a", clock(round(40 * fps), fps))
    for n_frames in (1000, None):
        values = Imported(str(root), fps).read("a.mp4", n_frames)
        np.testing.assert_allclose(values, clock(1000, 25), atol=tolerance_s)


def test_features_a_little_short_repeat_their_last_step(root):
    np.testing.assert_allclose(Imported(str(root), 50).read("a.mp4", 23)[20:], 39.5 / 50)


def test_an_npz_states_its_rate_and_may_hold_other_arrays(root):
    np.savez(root / "a", anything=clock(50, 50), fps=50)
    np.savez(root / "b", other=np.ones(3), mine=clock(25, 25))
    imported = Imported(str(root), 25, ".npz", "mine")
    for name in ("a.mp4", "b.mp4"):
        np.testing.assert_allclose(imported.read(name, 25), clock(25, 25))
    with pytest.raises(DecodeError, match="features"):
        Imported(str(root), 25, ".npz").read("b.mp4", 25)


def test_a_wrong_or_unstated_rate_is_named(root):
    with pytest.raises(DecodeError, match=r"last 1\.60 s at 25 a second, the video 0\.80 s"):
        Imported(str(root), 25).read("a.mp4", 20)
    with pytest.raises(InputError, match="set `fps`"):
        Imported(str(root)).read("a.mp4", 20)
    with pytest.raises(InputError, match="positive"):
        Imported(str(root), 0)


def test_a_pickled_array_is_refused_unread(root):
    class Touch:
        def __reduce__(self):
            return Path.touch, (root / "ran",)

    np.save(root / "a", np.array([[Touch()]]))
    with pytest.raises(DecodeError, match="cannot be read"):
        Imported(str(root), 25).read("a.mp4", 1)
    assert not (root / "ran").exists()


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda file: file.unlink(), "no such file"),
        (lambda file: file.write_bytes(file.read_bytes()[:200]), "cannot be read"),
        (lambda file: np.save(file, np.ones(40)), "not [steps, D]"),
        (lambda file: np.save(file, np.full((40, 3), 1e6)), "not finite"),
        (lambda file: np.save(file, np.full((40, 3), np.nan)), "not finite"),
    ],
)
def test_a_bad_file_loses_only_its_clip(root, manifest, prepare, tmp_path, spoil, cause):
    spoil(root / "a.npy")
    catalog = Catalog(str(tmp_path / "cache"), {"visual": Imported(str(root), 50), "audio": LogMel(False)})
    assert catalog.extractors["visual"].frame_bytes() == 6
    clips, failed = prepare(catalog, manifest)
    assert len(clips) == 2
    assert cause in failed["error"].item()


@pytest.mark.parametrize("with_video", [True, False])
def test_imported_streams_keep_the_files_times(root, manifest, prepare, tmp_path, with_video):
    if not with_video:
        shutil.rmtree(tmp_path / "videos")
    imported = Imported(str(root), 50)
    clips, _ = prepare(Catalog(str(tmp_path / "cache"), {"visual": imported, "audio": imported}), manifest)
    for n_frames, sample in zip((20, 21, 22), clips.read(), strict=True):
        assert sample.start_frame == 2
        for values in sample.streams.values():
            np.testing.assert_allclose(values, clock(n_frames, 25)[2:-2], atol=1e-3)


def test_streams_of_unequal_length_without_video_are_cut_alike(root, manifest, prepare, tmp_path):
    shutil.rmtree(tmp_path / "videos")
    extractors = {"visual": Imported(str(root), 50), "audio": Imported(str(root), 45)}
    catalog = Catalog(str(tmp_path / "cache"), extractors)
    prepare(Catalog(catalog.cache, {"visual": extractors["visual"]}), manifest)
    for sample in prepare(catalog, manifest)[0].read():
        assert len(sample.streams["visual"]) == len(sample.streams["audio"])


def test_a_changed_feature_file_redoes_only_its_stream(root, manifest, prepare, tmp_path):
    catalog = Catalog(str(tmp_path / "cache"), {"visual": Imported(str(root), 50), "audio": LogMel(False)})
    prepare(catalog, manifest)
    np.save(root / "b", np.ones((43, 3)))
    (job,) = catalog.jobs(catalog.stamp(manifest)).to_dicts()
    assert (job["id"], *catalog.wanted(job)) == ("b.mp4", "visual")
