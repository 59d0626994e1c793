import hashlib
import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

from avforensics import Scan, cli, scan
from avforensics.errors import InputError
from avforensics.faces.framing import joined
from avforensics.faces.geometry import STANDARD
from avforensics.faces.tracks import Footage, Track
from avforensics.media.clip import View
from avforensics.media.decode import apply_view
from avforensics.scanning.plan import plan


def reasons(result):
    return [stretch.reason for stretch in result.not_judged]


def test_an_edit_is_found_in_a_larger_30_fps_picture(head, wall, film, toy, tmp_path):
    path = Path(film(wall(head(forged=(30, 40))), rate=30))
    before = path.read_bytes()
    result = scan(path, toy.folder, tmp_path)
    assert isinstance(result, Scan) and result.verdict == "forged" and not result.not_judged
    saved = json.loads((tmp_path / "scan.json").read_text())
    assert saved["segments"][0] == [saved["score"], 1.2, 1.6] and saved["score"] > saved["threshold"]
    assert (saved["format"], saved["audio_offset_s"], saved["model"]["identity"]) == (1, 0.08, "toy")
    assert saved["sha256"] == hashlib.sha256(before).hexdigest() and path.read_bytes() == before
    assert (
        (tmp_path / "segments.vtt")
        .read_text()
        .startswith("WEBVTT\n\n00:00:01.200 --> 00:00:01.600\nForged video")
    )


def test_a_real_video_shows_no_evidence(head, wall, film, toy):
    result = scan(film(wall(head())), toy)
    assert (result.verdict, result.findings, result.judged_s) == ("no_evidence", [], 3.0)
    assert result.score < 0.5


def test_a_training_crop_is_scored_as_predict_scores_it(toy, toy_data):
    path = toy_data["path"][0]
    row, scores = toy.predict([("", path)]).row(0, named=True), scan(path, toy).frame_scores
    assert scores[row["start_frame"] : -2] == pytest.approx(row["frame_scores"], rel=0.15)


def test_edits_on_a_seam_and_at_the_end_are_each_found_once(head, wall, film, toy):
    clip = head(n_frames=212, forged=(102, 110))
    clip.frames[198:206] = head(n_frames=212, forged=(198, 206)).frames[198:206]
    result = scan(film(wall(clip)), toy)
    assert [segment[1:] for segment in sorted(result.segments, key=lambda s: s.start_s)] == [
        (4.08, 4.4),
        (7.92, 8.24),
    ]
    assert len(result.findings) == 2 and not np.isnan(result.frame_scores[2:-2]).any()


def test_a_stretch_without_a_face_is_left_out_and_the_rest_judged(head, wall, film, toy):
    empty = replace(wall(head()), frames=np.full_like(wall(head()).frames, 200))
    result = scan(film(joined([empty, wall(head(forged=(30, 40)))])), toy)
    assert [(s.start_s, s.end_s, s.reason) for s in result.not_judged] == [(0, 3, "no_face")]
    assert result.findings[0].start_s == 4.2


@pytest.mark.parametrize(
    ("reason", "spoil"),
    [
        ("no_audio", lambda clip, wall: replace(wall(clip), has_audio=False)),
        ("no_speech", lambda clip, wall: replace(wall(clip), audio=0 * clip.audio)),
        ("no_speech", lambda clip, wall: replace(wall(clip), audio=0.1 * np.sin(np.arange(len(clip.audio))))),
        ("no_face", lambda clip, wall: replace(clip, frames=0 * clip.frames)),
        ("tiny_face", lambda clip, wall: wall(replace(clip, frames=apply_view(clip.frames, View(60, 60))))),
        ("several_faces", lambda clip, wall: wall(clip, 180, onto=wall(clip, 10))),
        (
            "too_short",
            lambda clip, wall: replace(wall(clip), frames=wall(clip).frames[:3], audio=clip.audio[:1920]),
        ),
        (
            "unfamiliar",
            lambda clip, wall: replace(wall(clip), audio=ndimage.gaussian_filter1d(clip.audio, 3)),
        ),
        ("unfamiliar", lambda clip, wall: wall(replace(clip, frames=clip.frames[np.arange(75) // 2 * 2]))),
    ],
)
def test_it_abstains_with_the_reason_even_where_the_model_would_fire(head, wall, film, toy, reason, spoil):
    result = scan(film(spoil(head(forged=(30, 40)), wall)), toy)
    assert (result.verdict, result.score, result.segments) == ("cannot_judge", None, [])
    assert reasons(result) == [reason] and result.judged_s == 0


def relit(frames):
    ramp = np.interp(np.arange(75), [20, 30, 40, 50], [0, 50, 50, 0])[:, None, None, None]
    return (frames + ramp).clip(0, 255).astype(np.uint8)


def hand(frames):
    for t in range(24, 46):
        frames[t, 108 + abs(t - 35) ** 2 // 2 :, 198:230] = 235
    return frames


def jolt(frames):
    for t in range(29, 41):
        frames[t] = np.roll(frames[t], (2, 4, 2, 0)[(t - 29) % 4], 0)
    return frames


def blur(frames):
    frames[30:40] = ndimage.gaussian_filter(frames[30:40], (0, 0.8, 0.8, 0))
    return frames


def lettering(frames):
    frames[30:40, 128:136, 140:290] = 255 * (np.indices((8, 150)).sum(0) // 2 % 2)[..., None]
    return frames


@pytest.mark.parametrize(
    ("disturb", "detail"),
    [
        (relit, "light"),
        (lambda frames: frames[np.r_[:36, [36] * 5, 41:75]], "freezes"),
        (jolt, "jerks"),
        (blur, "focus"),
        (hand, "over the mouth"),
        (lettering, "over the mouth"),
    ],
)
def test_what_reaches_beyond_the_mouth_is_not_called_forged(head, wall, film, toy, disturb, detail):
    clip = wall(head(forged=(30, 40)))
    result = scan(film(replace(clip, frames=disturb(clip.frames))), toy)
    (stretch,) = result.not_judged
    assert (result.verdict, result.findings, stretch.reason) == ("no_evidence", [], "disturbed")
    assert detail in stretch.detail and stretch.start_s <= 1.2 and stretch.end_s >= 1.5


@pytest.mark.parametrize("n_frames", [25, 74, 100, 15001])
def test_windows_answer_for_each_frame_once(n_frames):
    track = Track(
        0, np.tile([300.0, 200, 150, 0], (n_frames, 1)), np.ones(n_frames), np.zeros(n_frames, np.int8)
    )
    windows = plan(Footage(360, 640, n_frames, [track], [0, n_frames]), STANDARD, 70, False).windows
    assert [frame for window in windows for frame in range(*window.own)] == list(range(n_frames))
    assert all(min(n_frames, 55) <= window.seen[1] - window.seen[0] <= 93 for window in windows)


def test_a_run_with_too_small_a_dev_split_says_so(head, film, run_folder):
    result = scan(film(head()), run_folder)
    assert reasons(result) == ["uncalibrated"] and "needs 19" in result.summary()


def test_a_trained_method_is_scanned(head, film, run_folder, toy, tmp_path):
    folder = shutil.copytree(run_folder, tmp_path / "run")
    lenient = json.loads(Path(toy.folder, "calibration.json").read_text())
    lenient["ranges"]["unease"] = [-20, 20]
    (folder / "calibration.json").write_text(json.dumps(lenient))
    result = scan(film(head()), folder)
    assert result.judged_s == 3 and 0 <= result.score <= 1 and result.model.generated_data


def test_the_command_prints_the_verdict_or_one_line(head, film, toy, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    cli.main(["scan", film(head(forged=(30, 40)), "a b.mp4"), "--model", toy.folder])
    assert capsys.readouterr().out.startswith("Forged: 1 segment")
    assert (tmp_path / "outputs/scans/a b.mp4/report.html").exists()

    (tmp_path / "empty.mp4").touch()
    with pytest.raises(SystemExit, match="2"):
        cli.main(["scan", "empty.mp4", "--model", toy.folder])
    assert capsys.readouterr().err.strip() == "avforensics: empty.mp4: empty file"


def test_nothing_of_the_users_is_overwritten(head, film, toy, tmp_path):
    path = Path(film(head(), "report.preview.mp4"))
    with pytest.raises(InputError, match="would overwrite"):
        scan(path, toy, path.parent)
    (tmp_path / "report.html").touch()
    with pytest.raises(InputError, match="not a scan's"):
        scan(path, toy, tmp_path)


def test_scan_is_imported_late_and_without_ray():
    code = (
        "import sys, avforensics; assert 'torch' not in sys.modules;"
        "import avforensics.commands.scan; assert callable(avforensics.scan) and 'ray' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_face_that_is_redrawn_softer_as_a_whole_is_still_a_finding(head, wall, film, toy):
    clip = head(forged=(30, 40))
    face = clip.frames[30:40, 14:110, 16:112]
    face[:] = ndimage.gaussian_filter(face, (0, 0.8, 0.8, 0))
    assert scan(film(wall(clip)), toy).verdict == "forged"
