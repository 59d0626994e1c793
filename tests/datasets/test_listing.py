import pytest

from avforensics.datasets.listing import Listing
from avforensics.errors import InputError

CLEAN = 'path,label,segments,speaker\né.mp4,0,,007\n/b.mp4,1,"[[1, 2.5]]",\n'


def read(folder, text, name="clips.csv"):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return Listing(str(folder / name)).manifest()


def test_paths_start_from_the_tables_folder(tmp_path):
    assert read(tmp_path, CLEAN).select("id", "path", "segments", "identity").rows() == [
        ("é.mp4", f"{tmp_path}/é.mp4", [], "007"),
        ("/b.mp4", "/b.mp4", [[1, 2.5]], None),
    ]
    assert Listing(f"{tmp_path}/clips.csv", videos="s3://bucket/x?region=a").manifest()["path"][0] == (
        "s3://bucket/x/é.mp4?region=a"
    )


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        'My clips, "by path\n\n' + CLEAN.replace("\n", "\n,,,\n\n"),
        "sep=;\nFile; LABEL ;Segments;Speaker;Notes\né.mp4;Real;NA;007;x\n/b.mp4; FAKE ;[(1, 2.5)];N/A;\n",
        'path\tlabel\tsegments\tspeaker\n.\\é.mp4\tFALSE\t[]\t007\n"/b.mp4"\t1.0\t[[1,2.5]]\n',
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    assert read(tmp_path, text).equals(read(tmp_path, CLEAN))


def test_parquet_and_json_give_the_same(tmp_path):
    clean = read(tmp_path, CLEAN)
    clean.write_parquet(tmp_path / "manifest.parquet")
    assert Listing(str(tmp_path)).manifest().equals(clean)
    assert read(tmp_path, "\ufeff" + clean.rename(str.title).write_json(), "clips.json").equals(clean)
    assert read(tmp_path, clean.write_json().replace("null", "NaN"), "clips.json").equals(clean)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", CLEAN.encode("cp1252"), "not UTF-8"),
        ("a.csv", CLEAN.encode("utf-16"), "not UTF-8"),
        ("a.csv", "", "no header line"),
        ("a.csv", "path,label\n", "no rows"),
        ("a.csv", "video,label\na.mp4,0\n", "the column 'path' is missing"),
        ("a.csv", "path,label\na.mp4,0\n,1\n", "row 2 has no 'path'"),
        ("a.csv", "path,label,label\na.mp4,0,1\n", "'label' appears twice"),
        ("a.csv", "path,label,Label\na.mp4,0,1\n", "'label' appears twice"),
        ("a.csv", CLEAN.replace('"', ""), "quote any cell"),
        ("a.csv", "path;segments\na.mp4;1.2-1.6\n", "expected a list such as"),
        ("a.csv", "path;segments\na.mp4;[[1,2,1,6]]\n", "pairs"),
        ("a.json", '{"path": "a.mp4"}', "expected a JSON list"),
        ("a.json", '[{"path": "a"}, {"path": "b", "segments": [["1", 2]]}]', 'numbers, not {"path": "b"'),
        ("a.parquet", CLEAN, "parquet"),
    ],
)
def test_what_cannot_be_read_is_named_in_one_line(tmp_path, name, text, cause):
    with pytest.raises(InputError, match=rf"^{tmp_path}/{name}: .*{cause}.*\Z"):
        read(tmp_path, text, name)
