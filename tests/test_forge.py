import json
import pickle
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from avforensics.datasets.demo import Demo
from avforensics.datasets.lavdf import LavDf
from avforensics.errors import InputError
from avforensics.forge import ForgeSettings, forge
from avforensics.media.clip import Clip
from avforensics.media.decode import read_clip
from avforensics.media.edits import EditMix
from avforensics.media.encode import write_clip
from avforensics.media.synthetic import talking_head


def remote_map(function, jobs):
    """As a cluster would: through pickle, and out of order."""
    function, jobs = pickle.loads(pickle.dumps((function, jobs)))
    return [function(job) for job in reversed(jobs)]


def contents(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()
    }


@pytest.fixture(scope="module")
def real_dir(tmp_path_factory):
    folder = tmp_path_factory.mktemp("real")
    for person in range(4):
        for take in range(2):
            clip, step = talking_head(person, take, 40), 2 + take  # a speaker's clips differ in size
            write_clip(
                folder / f"spéaker {person}/{take}.mp4", Clip(clip.frames[:, ::step, ::step], clip.audio)
            )
    write_clip(folder / "spéaker 0/short.mp4", talking_head(0, 9, 4))
    (folder / "spéaker 1/broken.mp4").write_bytes(b"no video")
    return folder


def test_forge_writes_a_benchmark(real_dir, tmp_path):
    before = contents(real_dir)
    outcome = forge(str(real_dir), str(tmp_path))
    assert contents(real_dir) == before
    assert list(outcome.failures) == ["spéaker 0/short.mp4", "spéaker 1/broken.mp4"]
    assert json.loads((tmp_path / "failures.json").read_text()) == outcome.failures

    manifest = LavDf(str(tmp_path)).manifest()
    assert (len(manifest), manifest["label"].sum()) == (16, 8)
    assert set(manifest["split"]) == {"train", "dev", "test"}
    assert manifest.group_by("identity").agg(pl.col("split").n_unique())["split"].to_list() == [1] * 4
    by_file = {record["file"]: record for record in outcome.records}
    fakes = [record for record in outcome.records if record["n_fakes"]]
    assert {fake["file"] > fake["original"] for fake in fakes} == {True, False}
    for fake in fakes:
        assert all(fake[key] == by_file[fake["original"]][key] for key in ("split", "source", "duration"))
        assert read_clip(tmp_path / fake["file"]).n_frames == fake["video_frames"] == 40


def test_labels_are_where_the_files_differ(real_dir, tmp_path, frame_mask):
    settings = ForgeSettings(EditMix(operations=("replace",)), crf=0)
    for fake in (r for r in forge(str(real_dir), str(tmp_path), settings).records if r["n_fakes"]):
        forged, real = (read_clip(tmp_path / fake[key]) for key in ("file", "original"))
        mask = frame_mask(fake["fake_periods"], 40)
        assert np.array_equal((forged.frames != real.frames).any((1, 2, 3)), mask & fake["modify_video"])
        difference = (forged.audio - real.audio).reshape(40, -1).std(1) / real.audio.std()
        assert (difference[mask].mean() > 0.5) == fake["modify_audio"]
        assert difference[~mask].mean() < 0.1


def test_output_does_not_depend_on_how_jobs_are_run(real_dir, tmp_path):
    forge(str(real_dir), str(tmp_path / "a"))
    forge(str(real_dir), str(tmp_path / "b"), map_fn=remote_map)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


def test_a_flat_folder_has_no_speakers(real_dir):
    records = forge(str(real_dir / "spéaker 2"), "memory://forge/flat").records
    assert [record["speaker"] for record in records] == [None] * 4
    assert read_clip(f"memory://forge/flat/{records[0]['file']}").n_frames == 40


def test_forge_never_overwrites_or_writes_into_its_input(real_dir, tmp_path):
    (tmp_path / "link").symlink_to(real_dir)
    (tmp_path / "a.mp4").write_text("mine")
    for out_dir in (real_dir, real_dir / "new", tmp_path / "link/new"):
        with pytest.raises(InputError, match="within the real clips"):
            forge(str(real_dir), str(out_dir))
    for out_dir in (tmp_path, tmp_path / "a.mp4"):
        with pytest.raises(InputError, match="not empty"):
            forge(str(real_dir), str(out_dir))


def test_nothing_readable(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.mp4").touch()
    with pytest.raises(InputError, match=r"a\.mp4: empty file"):
        forge(str(tmp_path / "in"), str(tmp_path / "out"))
    assert not (tmp_path / "out").exists()


def test_demo_is_generated_once_and_recovers_from_a_kill(tmp_path):
    demo = Demo(str(tmp_path), n_clips=10)

    def killed(function, jobs):
        function(jobs[0])
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        demo.generate(killed)
    demo.generate(remote_map)
    assert demo.generate(killed) == demo.folder

    manifest = demo.manifest()
    assert dict(manifest["split"].value_counts().rows()) == {"train": 6, "dev": 2, "test": 2}
    assert manifest["label"].sum() == 5
    assert all(read_clip(path).frames.shape == (75, 128, 128, 3) for path in manifest["path"])
    assert len({demo.folder, Demo(demo.root, 10, seed=1).folder, Demo(demo.root, 12).folder}) == 3
