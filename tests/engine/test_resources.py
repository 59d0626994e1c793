"""Planning, and the cluster that cluster.yaml describes. None of it starts Ray."""

from collections import Counter
from pathlib import Path

import pytest
import yaml
from ray.autoscaler._private.util import validate_config

from avforensics.corpus import Cluster
from avforensics.engine.resources import Capacity, Shape, Share
from avforensics.errors import InputError

CONFIG = yaml.safe_load((Path(__file__).parents[2] / "cluster.yaml").read_text())


def capacity(*nodes):
    return Capacity(Counter(Shape(*node) for node in nodes))


def test_cluster_yaml_fits_rays_schema():
    validate_config({"cluster_synced_files": [], **CONFIG})  # `ray up` fills that key in


def test_cluster_yaml_scales_from_zero_behind_a_token_and_a_tunnel():
    workers = dict(CONFIG["available_node_types"])
    assert workers.pop(CONFIG["head_node_type"])["resources"] == {"CPU": 0}
    assert all(kind["min_workers"] == 0 for kind in workers.values())
    assert CONFIG["auth_mode"] == "token"
    assert "--dashboard-host=127.0.0.1" in CONFIG["head_start_ray_commands"][-1]
    assert Capacity.of_config(CONFIG).nodes == {Shape(32, 0): 8, Shape(16, 1): 10}


def test_the_overall_limit_caps_the_node_types():
    assert Capacity.of_config(CONFIG | {"max_workers": 12}).nodes == {Shape(32, 0): 2, Shape(16, 1): 10}
    assert not Capacity.of_config({}).nodes


@pytest.mark.parametrize(
    ("nodes", "n_jobs", "options", "expected"),
    [
        ([(2, 0)], 6, {}, Share(1, 0, 2, 0)),
        ([(2, 0)], 1, {}, Share(2, 0, 1, 0)),
        ([(64, 0)], 2, {}, Share(8, 0, 2, 16)),
        ([(0, 0), (3, 0), (3, 0)], 3, {}, Share(1, 0, 3, 1)),  # no worker spans two nodes
        ([(16, 1)], 6, {}, Share(1, 1, 1, 15)),
        ([(16, 1)], 3, {"small": True}, Share(1, 0.33, 3, 4)),
        ([(16, 1)], 30, {"small": True}, Share(1, 0.25, 4, 3)),
        ([(2, 1)], 30, {"small": True}, Share(1, 0.25, 2, 0)),
        ([(8, 4), (8, 4)], 5, {"workers": 4}, Share(1, 1, 2, 1)),
    ],
)
def test_shares(nodes, n_jobs, options, expected):
    assert capacity(*nodes).share(Cluster(), n_jobs, **options) == expected


@pytest.mark.parametrize(
    ("wanted", "refusal"),
    [
        (Cluster(workers=3), "cannot fit"),
        (Cluster(cpus=16), "cannot fit"),  # the node with that many has no GPU
        (Cluster(gpus=2), "at most one GPU"),
        (Cluster(workers=2, gpus=0.5), "a whole one each"),
    ],
)
def test_refusals(wanted, refusal):
    with pytest.raises(InputError, match=refusal):
        capacity((32, 0), (8, 2)).share(wanted, 1, wanted.workers)
