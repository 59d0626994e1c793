from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from avforensics.errors import DecodeError, InputError
from avforensics.features import catalog as catalog_module
from avforensics.features.catalog import Catalog
from avforensics.features.log_mel import LogMel
from avforensics.features.pixels import Pixels
from avforensics.media.encode import write_clip

EXTRACTORS = {"visual": Pixels(8, 12), "audio": LogMel(pulses=False)}


@pytest.fixture
def catalog(tmp_path):
    return Catalog(str(tmp_path / "cache"), EXTRACTORS)


@pytest.fixture
def decoded(monkeypatch):
    """The base name and the streams of every file that gets decoded."""
    calls, decode = [], catalog_module.decode

    def record(wanted, path):
        calls.append((Path(path).name, *wanted))
        return decode(wanted, path)

    monkeypatch.setattr(catalog_module, "decode", record)
    return calls


def assert_same(clips, others):
    assert clips.table["id"].to_list() == others.table["id"].to_list()
    for one, other in zip(clips.read(), others.read(), strict=True):
        assert one.start_frame == other.start_frame
        np.testing.assert_equal(one.streams, other.streams)


def test_a_second_prepare_decodes_nothing(catalog, manifest, prepare, decoded):
    first, _ = prepare(catalog, manifest)
    assert [sample.n_frames for sample in first.read()] == [16, 17, 18]
    assert len(decoded) == 3
    assert_same(first, prepare(catalog, manifest)[0])
    assert len(decoded) == 3


def test_a_changed_file_is_the_only_one_redone(catalog, manifest, prepare, decoded, noise):
    prepare(catalog, manifest)
    write_clip(manifest["path"][1], noise(30))
    clips, _ = prepare(catalog, manifest)
    assert decoded[3:] == [("b.mp4", "visual", "audio")]
    assert [sample.n_frames for sample in clips.read()] == [16, 26, 18]


@pytest.mark.parametrize("change", [{"audio": LogMel(pulses=True)}, {"visual": Pixels(4, 4)}])
def test_a_changed_setting_redoes_its_stream_only(catalog, manifest, prepare, decoded, tmp_path, change):
    prepare(catalog, manifest)
    changed = replace(catalog, extractors=EXTRACTORS | change)
    clips, _ = prepare(changed, manifest)
    assert [call[1:] for call in decoded[3:]] == [tuple(change)] * 3
    assert_same(clips, prepare(replace(changed, cache=str(tmp_path / "fresh")), manifest)[0])


def test_a_resumed_prepare_gives_the_same_features(catalog, manifest, prepare, decoded, tmp_path):
    for job in catalog.jobs(catalog.stamp(manifest)).to_dicts()[:2]:
        catalog.add([job])
        if job["id"] == "a.mp4":  # as if killed between a clip's two streams
            next(Path(catalog.store("audio").uri).iterdir()).unlink()
    resumed, _ = prepare(catalog, manifest)
    assert decoded[2:] == [("a.mp4", "audio"), ("c d.mp4", "visual", "audio")]
    assert_same(resumed, prepare(replace(catalog, cache=f"memory://{tmp_path}"), manifest)[0])


def test_failures_are_listed_with_their_cause(catalog, manifest, prepare, decoded, noise):
    Path(manifest["path"][0]).write_bytes(b"")
    Path(manifest["path"][1]).unlink()
    clips, failed = prepare(catalog, manifest)
    assert clips.table["id"].to_list() == ["deep/c d.mp4"]
    causes = dict(failed.select("id", "error").iter_rows())
    assert "empty" in causes["a.mp4"]
    assert "no such file" in causes["b.mp4"].lower()
    assert prepare(catalog, manifest)[1].equals(failed)
    assert [call[0] for call in decoded].count("a.mp4") == 1
    write_clip(manifest["path"][0], noise())
    assert prepare(catalog, manifest)[1]["id"].to_list() == ["b.mp4"]


def test_a_fault_of_the_disk_is_tried_again(catalog, manifest, prepare, monkeypatch):
    def fail(wanted, path):
        raise DecodeError("input/output error") from OSError()

    with monkeypatch.context() as patch:
        patch.setattr(catalog_module, "decode", fail)
        assert prepare(catalog, manifest)[1]["error"].to_list() == ["input/output error"] * 3
    assert len(prepare(catalog, manifest)[0]) == 3


def test_the_size_estimate_is_of_the_untrimmed_streams(catalog, manifest, prepare):
    estimate = catalog.estimate_bytes(catalog.jobs(catalog.stamp(manifest)))
    stored = sum(v.nbytes for sample in prepare(catalog, manifest)[0].read() for v in sample.streams.values())
    assert estimate == pytest.approx(stored * 63 / 51, rel=0.06)


def test_a_stream_decoded_on_demand_equals_the_stored_one(catalog, manifest, prepare):
    on_demand = replace(catalog, extractors=EXTRACTORS | {"visual": Pixels(8, 12, stored=False)})
    assert_same(prepare(on_demand, manifest)[0], prepare(catalog, manifest)[0])
    assert not Path(on_demand.store("visual").uri).exists()


def test_clips_hide_what_a_weak_method_must_not_see(catalog, manifest, prepare):
    secrets = {"segments": [[0.1, 0.3]], "modality": "audio", "original": "a.mp4", "identity": "id7"}
    labelled = manifest.with_columns(pl.Series(name, [value] * 3) for name, value in secrets.items())
    clips, _ = prepare(catalog, labelled)
    visible = {"id", "path", "split", "label", "key", "start_frame", "n_frames"}
    assert set(clips.table.columns) == visible | {"visual.part", "visual.row", "audio.part", "audio.row"}


def test_clips_are_read_in_the_order_asked_for(catalog, manifest, prepare):
    clips, _ = prepare(catalog, manifest)
    samples = list(clips.take([2, 0, 2]).select(["audio"]).read())
    assert [(sample.n_frames, *sample.streams) for sample in samples] == [(n, "audio") for n in (18, 16, 18)]
    with pytest.raises(InputError, match="no stream named sound"):
        clips.select(["sound"])
