import json
from importlib.resources import files

import pytest
from hydra.utils import instantiate
from omegaconf import OmegaConf

from avforensics import storage, tables
from avforensics.datasets import manifest, metadata
from avforensics.datasets.folder import find_videos
from avforensics.errors import InputError

NAMES = [
    "lavdf",
    "av_deepfake1m",
    "av_deepfake1m_pp",
    "fakeavceleb",
    "lrs2",
    "lrs3",
    "voxceleb2",
    "folder",
    "manifest",
]
FAKEAVCELEB = """\
id1,-,-,real,A,RealVideo-RealAudio,Asian (East),men,1.mp4,FakeAVCeleb/RealVideo-RealAudio/Asian (East)/id1
id1,id2,-,wav2lip,D,FakeVideo-FakeAudio,African,men,2.mp4,FakeAVCeleb_v1.2/FakeVideo-FakeAudio/id1
id1,id2,-,faceswap-wav2lip,D,FakeVideo-FakeAudio,African,men,2.mp4,FakeAVCeleb_v1.2/FakeVideo-FakeAudio/id1
id3,id2,-,fsgan,C,FakeVideo-RealAudio,African,men,3.mp4,FakeAVCeleb_v1.2/FakeVideo-RealAudio/id3
"""


def load(name, root, **options):
    config = OmegaConf.create(files("avforensics").joinpath(f"conf/data/{name}.yaml").read_text())
    return manifest.load(instantiate(config, root=str(root), **options))


def put(root, contents):
    for name, content in (contents if isinstance(contents, dict) else dict.fromkeys(contents, "")).items():
        text = content if isinstance(content, str) else json.dumps(content, indent=1)
        storage.write_bytes(f"{root}/{name}", text.encode())


@pytest.mark.parametrize("name", NAMES)
def test_a_wrong_root_is_named(tmp_path, name):
    with pytest.raises(InputError, match=f"^{tmp_path}: holds no"):
        load(name, tmp_path)
    with pytest.raises(InputError, match=f"^{tmp_path}/typo: no such"):
        load(name, tmp_path / "typo")


@pytest.mark.parametrize("scheme", ["", "memory://"])
def test_lavdf(tmp_path, scheme):
    root = f"{scheme}{tmp_path}"
    record = {
        "file": "test/1.mp4",
        "n_fakes": 2,
        "fake_periods": [[3, 3.5], [1.0, 1.5]],
        "timestamps": [["word", 0.0, 0.5]],
        "original": "test/0.mp4",
        "modify_video": False,
        "modify_audio": True,
        "split": "test",
        "video_frames": 100,
        "audio_frames": 64000,
        "speaker": "s1",
    }
    put(root, {"metadata.json": [record]})
    table = load("lavdf", root)
    assert table.row(0)[:5] == ("test/1.mp4", f"{root}/test/1.mp4", "test", 1, [[3, 3.5], [1, 1.5]])
    assert table.row(0)[5:] == ("audio", "audio", "s1", "test/0.mp4", 100, 64000)
    assert metadata.read(f"{root}/metadata.json").equals(table)


def test_av_deepfake1m(tmp_path):
    real = {"file": "vox_celeb_2/id1/v/1/real.mp4", "modify_type": "real", "fake_segments": []}
    fake = {"file": "lrs3/talk/1/fake.mp4", "modify_type": "visual-modified", "fake_segments": [[1, 2]]}
    put(tmp_path, {"train_metadata.json": [real, fake], "val_metadata.json": [real], "val/val/x": ""})
    put(tmp_path, {"testA_files.txt": "\ufeff000.mp4\r\n\r\n", "testB_files.txt": "001.mp4\n"})
    table = load("av_deepfake1m_pp", tmp_path)
    assert table.select("id", "split", "label", "modality", "identity").rows() == [
        (f"train/{real['file']}", "train", 0, "real", "id1"),
        (fake["file"], "train", 1, "video", "talk"),
        (real["file"], "dev", 0, "real", "id1"),
        ("000.mp4", "test", None, None, None),
    ]
    assert table["path"][2:].to_list() == [f"{tmp_path}/val/val/{real['file']}", f"{tmp_path}/testA/000.mp4"]
    assert sorted(load("av_deepfake1m", tmp_path, test="val")["split"]) == ["dev", "test", "train"]
    with pytest.raises(InputError, match=r"testA_files\.txt.*data\.test=testA"):
        load("av_deepfake1m", tmp_path)


def test_json_is_cut_between_records_only(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "JSON_CHUNK_BYTES", 1)
    names = ['a},{"file":.mp4', "b},{", "c.mp4"]
    records = [{"file": name, "n_fakes": 0, "edits": [{"at": 1}, {"at": 2}]} for name in names]
    put(tmp_path, {"metadata.json": [*records, {"file": "d.mp4", "fake_periods": [[1, 2]]}]})
    assert load("lavdf", tmp_path).select("id", "label").rows() == [
        *((name, 0) for name in names),
        ("d.mp4", 1),
    ]
    put(tmp_path, {"metadata.json": '[\n{"file": "a"},\n{"file": "b"},\n{"file": "c" "n_fakes": 0}]'})
    with pytest.raises(InputError, match="not valid JSON at line 4"):
        load("lavdf", tmp_path)


@pytest.mark.parametrize("last_headers", ["filename,path", "path,", "path,Unnamed: 9"])
def test_fakeavceleb(tmp_path, last_headers):
    header = f"source,target1,target2,method,category,type,race,gender,{last_headers}\n"
    put(tmp_path, {"meta_data.csv": header + FAKEAVCELEB})
    table = load("fakeavceleb", tmp_path)
    assert table.select("id", "label", "category", "identity").rows() == [
        ("RealVideo-RealAudio/Asian (East)/id1/1.mp4", 0, "real", "id1"),
        ("FakeVideo-FakeAudio/id1/2.mp4", 1, "FVFA-FS", "id1"),
        ("FakeVideo-RealAudio/id3/3.mp4", 1, "FVRA-GAN", "id3"),
    ]
    assert load("fakeavceleb", tmp_path, face_swaps=False).equals(table[:2])
    assert metadata.read(f"{tmp_path}/meta_data.csv").drop("split").equals(table.drop("split"))


def test_lrs2(tmp_path):
    put(tmp_path, {"train.txt": "1/a\n", "val.txt": "2/a\n", "test.txt": "3/a NF\n", "pretrain.txt": "4/a\n"})
    put(tmp_path, ["mvlrs_v1/pretrain/4/a.mp4"])
    table = load("lrs2", tmp_path)
    assert table.select("split", "identity").rows() == [
        ("train", "1"),
        ("dev", "2"),
        ("test", "3"),
        ("train", "4"),
    ]
    assert table["path"][2] == f"{tmp_path}/mvlrs_v1/main/3/a.mp4"
    assert len(load("lrs2", tmp_path, pretrain=False)) == 3


def test_lrs3_keeps_a_talk_in_one_split(tmp_path):
    put(
        tmp_path,
        [
            f"{part}/{talk}/1.{kind}"
            for part in ("pretrain", "trainval")
            for talk in "ab"
            for kind in ("mp4", "txt")
        ],
    )
    table = load("lrs3", tmp_path)
    assert (len(table), table.n_unique(["identity", "split"]), set(table["label"])) == (4, 2, {0})


def test_voxceleb2_can_leave_out_a_forgery_corpus_speakers(tmp_path):
    put(tmp_path, ["dev/mp4/id1/v/1.mp4", "dev/mp4/id2/v/1.mp4", "test/mp4/id3/v/1.mp4"])
    put(tmp_path, {"fakes.json": [{"file": "id1/v/1/real.mp4", "fake_segments": []}]})
    table = load("voxceleb2", tmp_path, exclude=f"{tmp_path}/fakes.json")
    assert table.select("identity", "split").rows() == [("id2", "train"), ("id3", "test")]


def test_a_folder_takes_labels_and_splits_from_its_subfolders(tmp_path):
    put(tmp_path, ["val/Fake/ann é.v2.MP4", "test/real/bo 1.webm", "test/real/._bo 1.webm", "notes.txt"])
    assert load("folder", tmp_path, identity=r"/(\w+) ").select(
        "id", "split", "label", "identity"
    ).rows() == [
        ("test/real/bo 1.webm", "test", 0, "bo"),
        ("val/Fake/ann é.v2.MP4", "dev", 1, "ann"),
    ]
    assert load("folder", tmp_path, label="real")["label"].to_list() == [0, 0]
    with pytest.raises(InputError, match="expected a match"):
        load("folder", tmp_path, identity="(ann)")


def test_videos_are_named_from_the_folder_given_or_by_base_name(tmp_path):
    put(tmp_path, ["a/deep/1.mp4", "a/2.mp4", "b/2.mp4", "b/3.odd"])
    assert find_videos([f"{tmp_path}/a/", f"{tmp_path}/a/2.mp4", f"{tmp_path}/b/3.odd"]).rows() == [
        ("2.mp4", f"{tmp_path}/a/2.mp4"),
        ("deep/1.mp4", f"{tmp_path}/a/deep/1.mp4"),
        ("3.odd", f"{tmp_path}/b/3.odd"),
    ]
    with pytest.raises(InputError, match=r"would both be named 2\.mp4"):
        find_videos([f"{tmp_path}/a", f"{tmp_path}/b"])
    with pytest.raises(InputError, match="no such file or folder"):
        find_videos([f"{tmp_path}/c"])


def test_a_silent_videos_subject_is_one_speaker(tmp_path):
    folders = ["subject_17_0msdhgqohe_vid_0_3", "subject_17_k2l8x_vid_1_0", "subject_170_0ms_vid_0_3"]
    records = [{"file": f"silent_videos/{name}/real.mp4", "fake_segments": []} for name in folders]
    put(tmp_path, {"train_metadata.json": records})
    assert load("av_deepfake1m_pp", tmp_path)["identity"].to_list() == ["subject_17"] * 2 + ["subject_170"]


def test_voxceleb2s_test_set_is_found_where_it_unpacks(tmp_path):
    put(tmp_path, ["dev/mp4/id1/v/1.mp4", "mp4/id3/v/1.mp4"])
    assert load("voxceleb2", tmp_path).select("identity", "split").rows() == [
        ("id1", "train"),
        ("id3", "test"),
    ]
