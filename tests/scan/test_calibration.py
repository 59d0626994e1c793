import json

import numpy as np
import polars as pl
import pytest

from avforensics import calibration
from avforensics.errors import InputError
from avforensics.scanning import alarms, familiarity

RANGES = dict.fromkeys(familiarity.LIMITS, (0.0, 1.0))
USUAL = dict.fromkeys(familiarity.LIMITS, 0.5)
CEILING = 6.0


def real(rng, spread, n_windows):
    """Evidence that saturates, as a network's does."""
    return (CEILING - 12 * np.exp(-rng.gumbel(0, 0.2 * spread, n_windows))).tolist()


@pytest.mark.parametrize("n_windows", [1, 5, 30, 300])
@pytest.mark.parametrize("spread", [0.7, 1.0])
def test_the_false_alarm_rate_holds_at_any_length(n_windows, spread):
    rng, n_alarms = np.random.default_rng(0), 0
    for _ in range(1000):
        null, windows = real(rng, 1, 40), real(rng, spread, n_windows)
        n_alarms += max(windows) > alarms.bar(null, CEILING, windows, 0.05).level
    assert n_alarms <= 70


def test_a_long_video_keeps_its_power_however_many_edits_it_has():
    rng = np.random.default_rng(0)
    null, quiet = real(rng, 1, 40), real(rng, 0.2, 200)
    least = alarms.one_window(null, 0.05)
    for n_edits in (1, 200):
        assert alarms.bar(null, CEILING, quiet + [least + 1] * n_edits, 0.05).level == least


def test_an_edit_stands_out_in_a_long_video_of_easy_and_hard_speakers():
    rng, n_found = np.random.default_rng(0), 0
    for _ in range(100):
        null, hard, easy = rng.normal(-0.5, 1, 40), rng.normal(-0.5, 1, 150), rng.normal(-4, 0.5, 850)
        n_found += alarms.bar(null.tolist(), CEILING, [*hard, *easy, 4.5], 0.05).level < 4.5
    assert n_found >= 80


def test_a_rate_needs_enough_clips():
    assert alarms.one_window(range(19), 0.05) == 18 and alarms.one_window(range(99), 0.05) == 94
    with pytest.raises(InputError, match="needs 99 real validation clips"):
        alarms.one_window(range(98), 0.01)
    with pytest.raises(InputError, match="between"):
        alarms.one_window(range(98), float("nan"))


def strange(windows, shots):
    return [int(cause is not None) for cause in familiarity.review(windows, shots, RANGES)]


def test_a_window_that_passes_among_strange_ones_is_not_trusted():
    restless = USUAL | {"motion": 2.0}
    assert "moves more" in familiarity.strangeness(restless, RANGES)
    assert strange([restless, USUAL, restless], [0, 1, 2]) == [1, 1, 1]
    assert strange([USUAL, restless, USUAL], [0, 0, 0]) == [0, 1, 0]
    assert strange([USUAL, USUAL, restless, USUAL], [0, 1, 1, 2]) == [0, 1, 1, 0]


def test_high_scores_are_strange_only_if_they_last_through_a_shot():
    uneasy = USUAL | {familiarity.UNEASE: 5.0}
    assert strange([USUAL, USUAL, uneasy, USUAL], [0] * 4) == [0] * 4
    assert strange([USUAL, USUAL, uneasy, USUAL], [0, 0, 1, 2]) == [0, 0, 1, 0]
    assert strange([uneasy] * 4, [0] * 4) == [1] * 4


def fitted(toy, manifest, confidences):
    predictions = pl.DataFrame(
        {
            "id": manifest["id"],
            "error": None,
            "start_frame": 0,
            "segments": [[[c, 1.0, 2.0]] for c in confidences],
        }
    ).with_columns(frame_scores=pl.lit([0.1] * 60))
    return calibration.fit(toy.extractors, manifest, predictions)


def test_only_real_dev_clips_of_new_speakers_set_the_threshold(toy, toy_data):
    others = pl.DataFrame(
        [("t", "test", 0, "c"), ("f", "dev", 1, "a"), ("k", "dev", 0, "b"), ("l", "train", 0, "b")],
        ["id", "split", "label", "identity"],
        orient="row",
    ).with_columns(path=pl.lit("/missing.mp4"))
    found = fitted(toy, pl.concat([toy_data, others], how="diagonal_relaxed"), [0.5] * 20 + [0.9] * 4)
    assert found.new_speakers and found.null == [0.0] * 20 and found.window_frames == 60


def test_too_few_dev_clips_are_named(toy, toy_data):
    with pytest.raises(calibration.UncalibratedError, match="1 real clips"):
        fitted(toy, toy_data.head(1), [0.5])


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format": 2}, "upgrade"), ({"null": [float("nan")]}, "damaged"), ({"ranges": {}}, "damaged")],
)
def test_a_file_that_cannot_be_trusted_is_refused(toy, tmp_path, change, message):
    with open(f"{toy.folder}/{calibration.FILE}") as file:
        (tmp_path / calibration.FILE).write_text(json.dumps(json.load(file) | change))
    with pytest.raises(InputError, match=message):
        calibration.load(str(tmp_path))
