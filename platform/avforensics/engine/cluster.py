"""Joining the cluster that was given, or starting a private local one that contacts nothing."""

import logging
import os
import secrets
import tempfile
import uuid
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from unittest.mock import patch

import ray
from ray._private import ray_constants
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from avforensics import storage
from avforensics.errors import InputError

QUIET = {
    "RAY_TRAIN_V2_ENABLED": "1",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_AIR_NEW_OUTPUT": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
}
# glibc otherwise returns each batch's tensors to the kernel, and faults them in again: a fifth of a CPU step.
KEEP_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(1 << 29), "MALLOC_MMAP_THRESHOLD_": str(1 << 25)}


@contextmanager
def connect(address: str | None = None) -> Iterator[None]:
    """A Ray that the caller has started is used as it is. A job's cluster comes as RAY_ADDRESS."""
    # Ray prints its nodes' warnings, such as on how many processes it has started, whatever the log level.
    silenced = patch("ray._private.worker.print_to_stdstream")
    with patch.dict(os.environ, QUIET), warnings.catch_warnings(), silenced:
        warnings.filterwarnings("ignore", module=r"ray\b")
        if ray.is_initialized():
            yield
            return
        try:
            if address := address or os.environ.get("RAY_ADDRESS"):
                _join(address)
            else:
                _start_local()
            for name in ("ray", "ray.data", "ray.train", "ray.tune"):
                logging.getLogger(name).disabled = True
            yield
        finally:
            ray.shutdown()


def _join(address: str) -> None:
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise InputError(f"cannot join the Ray cluster at {address}: {str(error).splitlines()[0]}") from error


def _start_local() -> None:
    os.environ.update(
        RAY_USAGE_STATS_ENABLED="0", RAY_AUTH_MODE="token", GLOO_SOCKET_IFNAME=_loopback_interface()
    )
    os.environ[ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR] = "0"  # binds every service to the loopback address
    os.environ["RAY_AUTH_TOKEN"] = _TOKEN
    worker_env = {"HOME": str(Path.home()), **KEEP_MEMORY}
    # Ray asks the cloud metadata addresses who hosts it, even with usage reporting off, unless it finds this
    # file. So its own processes get a home that has it, and our workers get the user's back.
    Path(_HOME.name, "ray_bootstrap_config.yaml").write_text("{}")
    with patch.dict(os.environ, HOME=_HOME.name), patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False):
        ray.init(
            "local",
            include_dashboard=False,
            log_to_driver=False,
            logging_level=logging.ERROR,
            runtime_env={"env_vars": worker_env},
            _node_ip_address="127.0.0.1",
        )


_TOKEN = secrets.token_hex(32)  # Ray reads its token once a process
_HOME = tempfile.TemporaryDirectory(prefix="avforensics-")


def _loopback_interface() -> str:
    return "lo" if os.uname().sysname == "Linux" else "lo0"


def require_shared(cache: str | None, inputs: list[str]) -> None:
    """Fail at once if a node cannot see what the driver wrote to `cache`, or cannot see the `inputs`."""
    here = ray.get_runtime_context().get_node_id()
    nodes = [node for node in ray.nodes() if node["Alive"] and node["NodeID"] != here]
    if not nodes:
        return
    with marked(cache) if cache else nullcontext(inputs[0]) as marker:
        uris = [marker, *inputs]
        look = ray.remote(num_cpus=0)(require_visible)
        asked = [
            look.options(
                scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)
            ).remote(uris)
            for node in nodes
        ]
        with plain_errors():
            ray.get(asked)


@contextmanager
def marked(folder: str) -> Iterator[str]:
    """A file that no other disk has."""
    marker = storage.join(folder, f".seen-by-driver-{uuid.uuid4().hex}")
    storage.write_bytes(marker, b"")
    try:
        yield marker
    finally:
        storage.remove(marker)


def require_visible(uris: list[str]) -> None:
    for uri in uris:
        if not storage.exists(uri):
            place = uri.partition("/.seen-by-driver-")[0]
            raise InputError(
                f"node {ray.util.get_node_ip_address()} cannot see {place}: on a cluster, cache= and data.root= "
                "must be on storage that all nodes share, such as s3://... or a network mount"
            )


@contextmanager
def plain_errors() -> Iterator[None]:
    """Raise a user's mistake or a disk's fault that a worker met as itself, without Ray's wrapping."""
    try:
        yield
    except Exception as error:
        pending: list[BaseException | None] = [error]
        while pending:
            cause = pending.pop()
            if isinstance(cause, InputError | OSError) and not isinstance(cause, ray.exceptions.RayError):
                raise cause from None
            if cause is not None:
                pending += [getattr(cause, "cause", None) or cause.__cause__]
                pending += getattr(cause, "worker_failures", {}).values()
        raise
