"""With no cluster given, Ray is the command's own: private, quiet, and gone when the command ends."""

import ipaddress
import json
import os
import shutil
import signal
import socketserver
import sys
import threading
from pathlib import Path

import polars as pl
import psutil
import pytest

from avforensics.config import compose
from avforensics.engine.lab import Lab
from avforensics.settings import Settings


@pytest.fixture
def proxy():
    """Variables that send every web request to a server which only records it, and what it has recorded."""
    requests = []

    class Recorder(socketserver.StreamRequestHandler):
        def handle(self):
            requests.append(self.rfile.readline())

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Recorder) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        names = [
            case(f"{kind}_proxy") for kind in ("http", "https", "all") for case in (str.lower, str.upper)
        ]
        yield dict.fromkeys(names, f"http://127.0.0.1:{server.server_address[1]}"), requests
        server.shutdown()


def is_loopback(text):
    address = ipaddress.ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


@pytest.mark.skipif(sys.platform != "linux", reason="lists sockets")
def test_two_workers_train_in_private_and_an_unreadable_clip_is_counted(
    launch, overrides, clips_folder, proxy, home, tmp_path
):
    root = Path(shutil.copytree(clips_folder, tmp_path / "clips"))
    broken = min(root.glob("test/*.mp4"))
    broken.write_bytes(b"no video")
    variables, requests = proxy
    command = launch(
        *("avforensics", "train", *overrides, f"data.root={root}", "cluster.workers=2"),
        RAY_OVERRIDE_RESOURCES='{"CPU": 2, "GPU": 0}',
        **variables,
    )
    listening = set()

    def note_sockets():
        pids = {process.pid for process in command.family}
        sockets = psutil.net_connections("tcp")
        listening.update(s.laddr.ip for s in sockets if s.pid in pids and s.status == psutil.CONN_LISTEN)
        return command.has_ended()

    command.until(note_sockets, 1)
    output = command.finish()

    assert set(requests) == set()
    assert listening and all(map(is_loopback, listening)), listening
    assert list(home.iterdir()) == []
    assert not command.leftovers()
    assert "39 clips ready, 1 unreadable" in output and broken.name in output
    assert not any(noise in output for noise in ("(raylet)", "INFO", "WARNING", "Traceback")), output
    assert pl.read_csv(tmp_path / "out/failed.csv")["id"].to_list() == [f"test/{broken.name}"]
    test = json.loads((tmp_path / "out/metrics.json").read_text())["test"]
    assert (test["n_clips"], test["n_failed"]) == (len(list(root.glob("test/*.mp4"))), 1)


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["gcs_server", "ray::MapBatches", "phase1", "phase2"])
def test_ctrl_c_leaves_no_process(launch, overrides, moment):
    """While Ray starts, and under Ray Data, Ray Train and Ray Tune."""
    endless = {"phase1": ["method.schedule.epochs=2000"], "phase2": ["method.phase2.schedule.epochs=2000"]}
    grid = ["study.deltas=[1e-4]", "study.betas=[0.7]", "cluster.address=local", *endless.get(moment, [])]
    command = launch("avforensics", "study", "sweep_ema", *overrides, *grid)
    command.until(
        lambda: any(moment in line and "study." not in line for line in command.titles().split("\n"))
    )
    os.killpg(command.process.pid, signal.SIGINT)  # as a terminal does
    output = command.finish(128 + signal.SIGINT)
    assert output.endswith("the same command goes on from here\n") and "Traceback" not in output, output
    assert not command.leftovers()


@pytest.mark.slow
def test_a_second_lab_in_one_process(overrides):
    for n_clips in (8, 16):
        with Lab.open(Settings.of(compose([*overrides, f"subset={n_clips}"]))) as lab:
            assert len(lab.data().clips) == len(lab.settings.manifest())
            assert lab.map({"rank": lambda worker: worker.rank}, "Asking") == {"rank": 0}
        assert "GLOO_SOCKET_IFNAME" not in os.environ
