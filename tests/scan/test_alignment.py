"""The `align` view, on scikit-image's public-domain portrait of Eileen Collins."""

import json
import shutil
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import cv2
import huggingface_hub
import numpy as np
import pytest
from skimage import data

from avforensics import scan
from avforensics.config import compose
from avforensics.errors import DecodeError, InputError
from avforensics.faces import framing, models
from avforensics.faces.framing import aligned, framed_chunks, joined, poses_of
from avforensics.faces.geometry import STANDARD, Face, affines_for, warp
from avforensics.features.framed import detector_name, framed
from avforensics.features.pixels import Pixels
from avforensics.keys import key_of
from avforensics.media.clip import Clip, View
from avforensics.media.decode import read_clip
from avforensics.run import Run
from avforensics.scanning import judge
from avforensics.settings import extractors_of
from avforensics.studies.probing import Subject

LOWER_FACE = View(64, 80, (0.2, 0.45, 0.8, 0.93), faces="align", face_model=models.BUILT_IN)
PORTRAIT = Face(224, 115, 100)  # roughly, in the photograph
# The eyes, nose and mouth of a standard 100 px crop.
LANDMARKS = np.array([[38, 39], [62, 39], [50, 56], [42, 70], [58, 70]], np.float32)
photograph = cache(data.astronaut)


def posed(faces, height=200, width=200):
    """A silent clip in which the portrait's face has these poses."""
    into_portrait = np.vstack([PORTRAIT.patch(1, 1), [0, 0, 1]])
    affines = (into_portrait @ np.linalg.inv(np.vstack([face.patch(1, 1), [0, 0, 1]])) for face in faces)
    return Clip(np.stack([warp(photograph(), a[:2], height, width) for a in affines]), np.zeros(0), False)


def crops_of(path, view=LOWER_FACE):
    return joined(framed_chunks(path, view)).frames.astype(float)


class Aligned(Pixels):
    def view(self):
        return replace(super().view(), faces="align")


@pytest.fixture(autouse=True)
def hub(monkeypatch, tmp_path):
    """A hub that serves a YuNet stand-in unless it `refuses`, with an empty cache."""
    state = SimpleNamespace(refuses=False, n_requests=0, file=tmp_path / "hub.onnx", sizes=[])

    def ask(url, timeout):
        state.n_requests += 1
        if state.refuses:
            raise OSError("403 Forbidden")

    def download(repository, name):
        state.file.write_bytes(b"yunet of the hub")
        return str(state.file)

    def create(kind, weights, *args):
        if not weights.tobytes().startswith(b"yunet"):
            raise cv2.error
        row = np.array([[25, 15, 50, 70, *LANDMARKS.ravel(), 0.9]], np.float32)  # as OpenCV documents it
        return SimpleNamespace(setInputSize=state.sizes.append, detect=lambda image: (1, row))

    monkeypatch.delenv(models.VARIABLE, raising=False)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", ask)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(
        huggingface_hub, "try_to_load_from_cache", lambda *_: str(state.file) if state.file.exists() else None
    )
    monkeypatch.setattr(cv2, "FaceDetectorYN", SimpleNamespace(create=create))
    models._hub_serves.cache_clear()
    yield state
    models._hub_serves.cache_clear()
    models._detector.cache_clear()


@pytest.mark.parametrize("roll", [0, 0.5, -2])
def test_the_mouth_lands_at_its_standard_place(roll):
    affine = Face(300, 200, 250, roll).patch(1, 100)
    points = LANDMARKS @ affine[:, :2].T + affine[:, 2]
    face = Face.of_landmarks(points)
    assert face == pytest.approx(STANDARD.times(100).through(affine), abs=0.2)
    (back,) = affines_for(np.array([face]), View(100, 100))
    assert back @ [50, 70, 1] == pytest.approx(points[3:].mean(0), abs=0.2)


def test_warp_is_exact_to_a_fraction_of_a_pixel_and_does_not_alias():
    ramp = np.tile(np.arange(100, dtype=np.float32) + 0.5, (100, 1))
    crop = warp(ramp, np.array([[3, 0, 10.25], [0, 3, 10]]), 4, 4)
    assert crop[0] == pytest.approx(10.25 + 3 * (np.arange(4) + 0.5), abs=0.04)
    stripes = np.tile(np.array([0, 255], np.uint8), (200, 100))
    assert warp(stripes, Face(100, 100, 110, 0.1).patch(1, 20), 20, 20).std() < 15


@pytest.mark.parametrize(
    ("face", "shape"),
    [
        (Face(100, 100, 190), (200, 200)),  # cut off by the picture's edges
        (Face(100, 100, 110, 0.55), (200, 200)),
        (Face(250, 80, 80, -0.5), (180, 320)),
    ],
)
def test_any_framing_gives_the_same_crop(film, face, shape):
    usual, crops = crops_of(film(posed([Face(100, 100, 110)] * 9))), crops_of(film(posed([face] * 9, *shape)))
    assert crops.shape == (9, 64, 80, 3)
    assert np.corrcoef(crops[4].ravel(), usual[4].ravel())[0, 1] > 0.85


def test_the_crop_follows_a_swaying_head_without_trembling(film):
    path = film(posed([Face(100 + 20 * np.sin(t / 10), 100, 100) for t in range(60)]))
    fixed = read_clip(path, replace(LOWER_FACE, box=(0.3, 0.48, 0.7, 0.8))).frames.astype(float)
    assert np.abs(np.diff(crops_of(path), axis=0)).mean() < 0.3 * np.abs(np.diff(fixed, axis=0)).mean()


@pytest.mark.parametrize("grey", [False, True])
def test_every_way_to_a_crop_agrees(film, monkeypatch, grey):
    path, view = film(posed([Face(90 + t, 100, 110, 0.2) for t in range(12)])), replace(LOWER_FACE, grey=grey)
    crops, whole = crops_of(path, view), read_clip(path).frames
    assert np.abs(aligned(whole, poses_of(whole, models.BUILT_IN), view) - crops).mean() < 2
    monkeypatch.setattr(framing, "MAX_HELD_PIXELS", 100_000)  # decoded twice
    assert np.array_equal(crops_of(path, view), crops)
    monkeypatch.setattr(framing, "is_plain", lambda frame, video: False)  # converted by libav
    assert np.abs(crops_of(path, view) - crops).mean() < 2


@pytest.mark.parametrize("picture", [np.zeros((64, 96)), data.brick()[:160, :160], np.zeros((2, 2))])
def test_no_face_is_an_error(film, picture):
    frames = np.broadcast_to(picture.astype(np.uint8)[None, ..., None], (6, *picture.shape, 3))
    with pytest.raises(DecodeError, match="no face"):
        crops_of(film(Clip(frames, np.zeros(0), False)))


def test_scan_predict_and_studies_see_the_same_crops(toy, head, wall, film, monkeypatch, tmp_path):
    path, run = film(wall(head(), left=100 + np.arange(75))), Run(toy.folder, "cpu", faces="align")
    windows, read = [], judge.read
    monkeypatch.setattr(judge, "read", lambda *args: windows.append(args[2].frames) or read(*args))
    scan(path, run, tmp_path)
    sample, subject = run.sample(path), Subject(run, path)
    crops = sample.streams["visual"]
    assert np.array_equal(windows[0][sample.start_frame :][: len(crops)], crops)
    assert np.abs(subject.sample(subject.clip).streams["visual"] - crops.astype(float)).mean() < 2
    assert json.loads((tmp_path / "scan.json").read_text())["face_detector"].startswith("landmarks:")


def test_track_is_align_for_a_view_that_aligns():
    assert framed(Aligned(), "track", None) == framed(Aligned(), "auto", None)
    assert framed(Pixels(), "track", None).view().faces == "track"


def test_the_setting_then_the_variable_then_the_hub(hub, monkeypatch, tmp_path):
    def extractor(face_model=None):
        return framed(Aligned(), "auto", face_model and str(tmp_path / face_model), may_download=True)

    for name, content in {"a": b"yunet a", "copy of a": b"yunet a", "b": b"yunet b", "bad": b"?"}.items():
        (tmp_path / name).write_bytes(content)
    from_hub = extractor()
    monkeypatch.setenv(models.VARIABLE, str(tmp_path / "b"))
    assert len({key_of(one) for one in (from_hub, extractor(), extractor("a"))}) == 3
    assert key_of(extractor("a")) == key_of(extractor("copy of a"))
    assert detector_name(from_hub).startswith("yunet:") and hub.n_requests == 1
    with pytest.raises(InputError, match="not a YuNet model"):
        extractor("bad")


def test_a_refusal_is_asked_for_once_and_leaves_the_built_in_network(hub):
    hub.refuses = True
    names = {detector_name(framed(Aligned(), "auto", None, may_download=True)) for _ in range(2)}
    assert names.pop().startswith("landmarks:") and hub.n_requests == 1


@pytest.mark.parametrize(
    "overrides",
    [
        "faces=align",
        "data=lavdf data.root=. profile=cpu faces=align",
        "data=lavdf data.root=. faces=find",
    ],
)
def test_some_settings_never_download(hub, overrides):
    extractors_of(compose(overrides.split()))
    assert hub.n_requests == 0


def test_a_run_loads_without_its_yunet_file(toy, tmp_path):
    folder = shutil.copytree(toy.folder, tmp_path / "run")
    description = json.loads((folder / "run.json").read_text()) | {"face_detector": "yunet:0123"}
    description["config"] |= {"faces": "align", "face_model": str(tmp_path / "gone.onnx")}
    (folder / "run.json").write_text(json.dumps(description))
    assert detector_name(Run(folder, "cpu").extractors["visual"]).startswith("landmarks:")


def test_yunet_gives_the_standard_square_and_is_never_shown_a_tiny_picture(hub, tmp_path):
    (tmp_path / "model.onnx").write_bytes(b"yunet")
    yunet = models.detector_for(View(1, 1, face_model=str(tmp_path / "model.onnx")))
    (face,) = yunet.detect(np.zeros((20, 100), np.uint8), 24, 100, 1)
    assert face == pytest.approx(STANDARD.times(100), abs=0.1)
    assert hub.sizes == [(100, 64)]
