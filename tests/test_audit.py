import json

import av
import numpy as np
import polars as pl
import pytest

from avforensics import audit
from avforensics.datasets.demo import Demo
from avforensics.datasets.manifest import conform
from avforensics.media import encode
from avforensics.media.clip import Clip, View
from avforensics.media.decode import read_clip
from avforensics.report.audit import render


def write_clip(path, seed=0, n_frames=20, leading_s=0.0, trailing_s=0.0):
    rng = np.random.default_rng(seed)
    audio = rng.normal(0, rng.uniform(0.01, 0.05), n_frames * 640).astype(np.float32)
    audio[: round(leading_s * 16000)] = 0
    audio[len(audio) - round(trailing_s * 16000) :] = 0
    with av.open(str(path), "w") as file:
        video, sound = (
            file.add_stream("mpeg4", 25, width=16, height=16),
            file.add_stream("pcm_f32le", 16000, layout="mono"),
        )
        for _ in range(n_frames):
            file.mux(
                video.encode(av.VideoFrame.from_ndarray(rng.integers(256, size=(16, 16, 3), dtype=np.uint8)))
            )
        frame = av.AudioFrame.from_ndarray(audio[None], "flt", "mono")
        frame.sample_rate = 16000
        file.mux([*sound.encode(frame), *sound.encode(None), *video.encode(None)])
    return str(path)


@pytest.fixture(scope="module")
def demo_clips(tmp_path_factory):
    manifest = Demo(str(tmp_path_factory.mktemp("demo")), n_clips=24).manifest()
    return [(read_clip(path, View(16, 16)), label) for path, label in manifest.select("path", "label").rows()]


def run(**columns):
    manifest = conform(pl.DataFrame(columns))
    rows = [{"id": name, **audit.inspect(path)} for name, path in manifest.select("id", "path").rows()]
    return audit.summarise(manifest, pl.DataFrame(rows[::-1]))


def summarise(manifest_columns, **measured):
    names = [f"{index}.mp4" for index in range(len(next(iter(manifest_columns.values()))))]
    constant = dict.fromkeys(audit.MEASUREMENTS, 1.0) | {"error": None, "codec": "h264", "picture": "small"}
    manifest = conform(pl.DataFrame({"path": names, **manifest_columns}))
    return audit.summarise(manifest, pl.DataFrame({"id": names, **constant, **measured}))


def flagged(findings):
    return [cue for cue, found in findings["shortcuts"].items() if found["flagged"]]


@pytest.mark.parametrize("edge", ["leading", "trailing"])
def test_silence_at_an_edge_of_the_fakes_is_reported(tmp_path, capsys, edge):
    labels = [0, 1] * 10
    paths = [
        write_clip(tmp_path / f"{i}.mov", i, **{f"{edge}_s": 0.025 * fake}) for i, fake in enumerate(labels)
    ]
    findings = run(path=paths, label=labels)
    assert flagged(findings) == [f"{edge}_silence"]
    render(findings, str(tmp_path))
    assert "SHORTCUT: higher in fakes" in capsys.readouterr().out
    assert json.loads((tmp_path / "audit.json").read_text()) == findings


@pytest.mark.parametrize(("edge", "samples"), [("leading", slice(400)), ("trailing", slice(-400, None))])
def test_silence_is_found_in_the_demo_clips_though_aac_blurs_it(tmp_path, demo_clips, edge, samples):
    paths = [str(tmp_path / f"{index}.mp4") for index in range(len(demo_clips))]
    for path, (clip, is_fake) in zip(paths, demo_clips, strict=True):
        audio = clip.audio.copy()
        audio[samples] *= 1 - is_fake
        encode.write_clip(path, Clip(clip.frames, audio), preset="ultrafast")
    assert flagged(run(path=paths, label=[is_fake for _, is_fake in demo_clips])) == [f"{edge}_silence"]


def test_silence_is_measured_across_chunks(tmp_path):
    found = audit.inspect(write_clip(tmp_path / "a.mov", n_frames=600, leading_s=10.5, trailing_s=5))
    assert list(found) == list(audit.MEASUREMENTS)
    lengths = [found[key] for key in ("leading_silence_s", "trailing_silence_s", "duration_s", "audio_s")]
    assert lengths == pytest.approx([10.5, 5, 24, 24], abs=1e-3)


def test_unreadable_files_wrong_lengths_and_leaks_are_listed(tmp_path, capsys):
    (tmp_path / "empty.mp4").touch()
    findings = run(
        id=["a", "b", "[/red]"],
        path=[write_clip(tmp_path / "a.mov"), write_clip(tmp_path / "b.mov"), str(tmp_path / "empty.mp4")],
        split=["train", "test", "test"],
        identity=["ann", "ann", "bo"],
        original=[None, "a", None],
        segments=[[], [[0.5, 2.0]], []],
        declared_frames=[20, 40, 20],
        declared_samples=[32000, 13312, 1],
    )
    assert findings["unreadable"] == [{"id": "[/red]", "error": "empty file"}]
    assert findings["wrong_video_length"] == [{"id": "b", "declared_s": 1.6, "found_s": 0.8}]
    assert findings["wrong_audio_length"] == [pytest.approx({"id": "a", "declared_s": 2, "found_s": 0.8})]
    assert findings["shared_identities"] == [{"identity": "ann", "splits": ["test", "train"]}]
    assert [row["id"] for row in findings["segments_past_the_end"] + findings["split_from_original"]] == [
        "b",
        "b",
    ]
    render(findings)
    assert "[/red]: empty file" in capsys.readouterr().out


def test_a_set_with_nothing_readable_still_gets_its_findings(tmp_path, capsys):
    render(run(path=[str(tmp_path / "gone.mp4")], label=[1]))
    assert "no such file" in capsys.readouterr().out


def test_a_cue_counts_in_either_direction_and_for_one_modality():
    modality = ["real"] * 50 + ["audio"] * 10 + ["video"] * 40
    findings = summarise({"modality": modality}, duration_s=[3.0 - (kind == "audio") for kind in modality])
    duration = findings["shortcuts"]["duration"]
    assert flagged(findings) == ["duration"]
    assert (duration["auc"], duration["by_modality"]["audio"]["auc"], duration["fakes_are"]) == (
        0.6,
        1,
        "lower",
    )


def test_a_codec_is_a_shortcut_but_values_seen_once_are_not():
    findings = summarise(
        {"label": [0, 1] * 20}, codec=["h264", "mpeg4"] * 20, picture=list(map(str, range(40)))
    )
    assert flagged(findings) == ["codec"]
    assert findings["shortcuts"]["picture"]["auc"] == 0.5


def test_a_few_clips_prove_nothing():
    assert flagged(summarise({"label": [0, 0, 1, 1]}, duration_s=[1.0, 2.0, 3.0, 4.0])) == []
