import json
import random
import zipfile

import numpy as np
import polars as pl
import pytest

from avforensics import predictions, proposal_json
from avforensics.errors import InputError

ODD_NAME = 'é "a"; [1].mp4'


def table(*rows):
    return pl.DataFrame(rows, predictions.SCHEMA, orient="row")


@pytest.fixture
def predicted():
    return table(
        (ODD_NAME, 1e-9, [[0.25, 0, 1], [0.75, 2, 3]], None),
        ("broken.mp4", None, None, "empty file"),
        ("a/quiet.mp4", 0.5, [], None),
    )


def test_the_submission_lists_every_video_sorted_with_a_proposal(tmp_path, predicted):
    predictions.write(predicted, str(tmp_path))
    with zipfile.ZipFile(tmp_path / "submission.zip") as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
        assert all(entry.external_attr >> 16 & 0o444 == 0o444 for entry in archive.infolist())
    assert files == {name: (tmp_path / name).read_bytes() for name in ("prediction.json", "prediction.txt")}
    assert list(json.loads(files["prediction.json"]).items()) == [
        ("a/quiet.mp4", [[0, 0, 0]]),
        ("broken.mp4", [[0, 0, 0]]),
        (ODD_NAME, [[0.75, 2, 3], [0.25, 0, 1]]),
    ]
    assert files["prediction.txt"].decode() == f"a/quiet.mp4;0.5\nbroken.mp4;0.0\n{ODD_NAME};1e-09\n"


@pytest.mark.parametrize("scheme", ["", "memory://"])
def test_scores_and_failures_are_read_back(tmp_path, predicted, scheme):
    predictions.write(predicted, f"{scheme}{tmp_path}")
    found = predictions.read(f"{scheme}{tmp_path}/prediction.json")
    assert found.schema == predictions.SCHEMA
    assert found.drop("segments").rows() == [
        ("a/quiet.mp4", 0.5, None),
        ("broken.mp4", 0, "empty file"),
        (ODD_NAME, 1e-9, None),
    ]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (("b.mp4", float("nan"), [], None), "not a finite"),
        (("b.mp4", 1.5, [], None), "outside"),
        (("b.mp4", 0.5, [[0.5, 0, float("inf")]], None), "proposal that is not finite"),
        (("b.mp4", 0.5, [[0.5, 2, 1]], None), "ends before it starts"),
        (("a.mp4", 0.5, [], None), "twice"),
        (("b\n.mp4", 0.5, [], None), "line break"),
    ],
)
def test_a_bad_submission_is_not_written(tmp_path, row, cause):
    with pytest.raises(InputError, match=cause):
        predictions.write(table(("a.mp4", 0.5, [], None), row), str(tmp_path))
    assert not list(tmp_path.iterdir())


def test_without_a_score_file_the_highest_confidence_is_the_score(tmp_path):
    (tmp_path / "p.json").write_text(
        '{"a": [], "b": [[0.25, 0, 1], [0.5, 1, 2]], "c": [[-1, 0, 1]], "d": []}'
    )
    assert predictions.read(str(tmp_path / "p.json"))["score"].to_list() == [0, 0.5, -1, 0]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffa.mp4;0.25\r\n\r\nb.mp4;0.5\r\n;\r\n",
        "Scores, run 3\nfile;score\na.mp4;0,25\nb.mp4;0,5",
        "Run;3\nfile;score\na.mp4;0.25\nb.mp4;0.5",
        '"a.mp4","0.25"\n"b.mp4","5E-1"\n',
        "a.mp4\t0.25\t\n b.mp4 \t .5\n",
    ],
)
def test_scores_as_people_save_them(tmp_path, text):
    (tmp_path / "prediction.txt").write_bytes(text.encode())
    found = predictions.read(str(tmp_path / "prediction.txt"))
    assert found.select("id", "score").rows() == [("a.mp4", 0.25), ("b.mp4", 0.5)]


@pytest.mark.parametrize(
    ("segments", "scores", "cause"),
    [
        ('{"a.mp4": [[1, 2], [1, 2, 3, 4]]}', None, "a.mp4: expected a list"),
        ('{"a.mp4": [["1", 2, 3]]}', None, "a.mp4: expected a list"),
        ('{"a.mp4": [[NaN, 2, 3]]}', None, "a.mp4 has a proposal that is not finite"),
        ('{"a.mp4": [], "a.mp4": []}', None, "twice"),
        ('{"a.mp4": [[1, 2, 3]],\n"b', None, "not valid JSON at line 2"),
        ("[]", None, "expected a JSON object"),
        ('{"a.mp4": []}', "b.mp4;0.5", "prediction.txt: a.mp4 is in"),
        ('{"a.mp4": []}', "b.mp4;nan\na.mp4;0.5", "b.mp4;nan"),
    ],
)
def test_bad_files_name_the_cause(tmp_path, segments, scores, cause):
    (tmp_path / "prediction.json").write_text(segments)
    if scores:
        (tmp_path / "prediction.txt").write_text(scores)
    with pytest.raises(InputError, match=cause):
        predictions.read(str(tmp_path))


def plain(parsed):
    names, proposals = parsed
    return names, proposals.rows.tolist(), proposals.sizes.tolist()


@pytest.mark.parametrize("style", [{}, {"indent": 2}, {"indent": "\t"}, {"separators": (",", ":")}])
def test_the_bulk_parser_reads_the_usual_styles(monkeypatch, style):
    monkeypatch.setattr(proposal_json, "VIDEOS_PER_BATCH", 2)
    rng = np.random.default_rng(0)
    videos = {
        f"é [{i}],\\x.mp4": (rng.normal(size=(n, 3)) * 10.0 ** rng.integers(-9, 20)).tolist()
        for i, n in enumerate([0, 0, 3, 1, 0, 5, 0])
    }
    for newline in ("\n", "\r\n"):
        data = json.dumps(videos, **style).replace("\n", newline).encode()
        assert plain(proposal_json.parse_in_bulk(data)) == plain(proposal_json.parse_one_by_one(data))


def test_the_bulk_parser_never_disagrees_with_the_standard_one():
    rng, n_compared = random.Random(0), 0
    for _ in range(3000):
        data = bytearray(b'{"a": [[0.5, 1, 2e1], [1,2,3]], "b": [], "c": [[-4,5,6]]}')
        for _ in range(rng.randint(1, 2)):
            place = rng.randrange(len(data))
            data[place : place + rng.randint(0, 1)] = rng.choices(b'[]{},:"\\ \n1e.-', k=rng.randint(0, 1))
        if bulk := proposal_json.parse_in_bulk(bytes(data)):
            try:
                standard = proposal_json.parse_one_by_one(bytes(data))
            except InputError:
                continue  # the bulk parser also takes such spellings as .5
            assert plain(bulk) == plain(standard), data
            n_compared += 1
    assert n_compared > 300


def test_companions_count_only_for_the_file_that_they_belong_to(tmp_path, predicted):
    predictions.write(predicted, str(tmp_path))
    ours = json.loads((tmp_path / "prediction.json").read_text())
    (tmp_path / "prediction.json").write_text(json.dumps(ours, indent=4))
    assert predictions.read(str(tmp_path))["score"].to_list() == [0.5, 0, 1e-9]
    for name in ("their_model.json", "prediction.json"):
        (tmp_path / name).write_text(json.dumps({video: [[0.875, 0, 1]] for video in ours}))
        assert predictions.read(str(tmp_path / name)).select("score", "error").rows() == [(0.875, None)] * 3
    (tmp_path / "their_model.txt").write_text("".join(f"{video};0.25\n" for video in ours))
    assert predictions.read(str(tmp_path / "their_model.json"))["score"].to_list() == [0.25] * 3
