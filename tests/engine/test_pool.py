"""Small jobs stay in this process, and slow ones are handed to Ray with nothing lost or done twice."""

import time

import pytest

from avforensics.engine import pool
from avforensics.engine.pool import Pool


@pytest.fixture(autouse=True)
def no_cluster(monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)


@pytest.mark.parametrize("n_jobs", [1, 2, 7, 1000])
def test_a_quick_job_starts_no_ray(n_jobs, monkeypatch):
    monkeypatch.setattr(Pool, "connect", None)
    assert Pool(None).map(abs, range(-n_jobs, 0), "Counting") == list(range(n_jobs, 0, -1))


def test_the_rest_of_a_slow_job_is_left_for_ray(monkeypatch, capsys):
    monkeypatch.setattr(pool, "TRIAL_S", 0.05)
    jobs = list(range(100_000))
    done, left = Pool(None).head_start(lambda block: time.sleep(0.01 * len(block)) or block, jobs, "Waiting")
    assert [job for block in done for job in block] + left == jobs
    assert done and len(left) > 99_000 and "done" not in capsys.readouterr().err


@pytest.mark.parametrize(("address", "variables"), [("local", {}), (None, {"RAY_ADDRESS": "auto"})])
def test_a_named_cluster_gets_everything(monkeypatch, address, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert Pool(address).head_start(len, [1, 2], "Counting") == ([], [1, 2])
