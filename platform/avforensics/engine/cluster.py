"""Joining the cluster that was given, or starting a private local one that contacts nothing."""

import logging
import os
import secrets
import sys
import warnings
from collections.abc import Iterator
from contextlib import chdir, contextmanager, nullcontext
from pathlib import Path
from unittest.mock import patch

import ray
from ray._private import auto_init_hook, ray_constants
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

import avforensics
from avforensics.errors import InputError, first_line
from avforensics.startup import forking

QUIET = {
    "RAY_TRAIN_V2_ENABLED": "1",
    "RAY_AIR_NEW_OUTPUT": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
}
LOOPBACK_INTERFACE = "lo" if sys.platform == "linux" else "lo0"
PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0",  # binds every service to the loopback address
    "no_grpc_proxy": "127.0.0.1,localhost",  # or Ray would send its own metrics through the user's proxy
    "GLOO_SOCKET_IFNAME": LOOPBACK_INTERFACE,
    "NCCL_SOCKET_IFNAME": LOOPBACK_INTERFACE,
}
THRIFTY = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",  # how soon the end of a training is noticed
    "RAY_worker_niceness": "0",  # Ray's own 15 would give the run a thirtieth of a busy core
    "RAY_idle_worker_killing_time_threshold_ms": "60000",  # not 1 s: a new reader imports torch again
    # glibc otherwise returns each batch's tensors to the kernel and faults them in again: a fifth of a step.
    "MALLOC_TRIM_THRESHOLD_": str(1 << 29),
    "MALLOC_MMAP_THRESHOLD_": str(1 << 25),
}


@contextmanager
def connect(address: str | None = None) -> Iterator[None]:
    """A Ray that the caller has started is used as it is. A job's cluster comes as RAY_ADDRESS.

    With no address, or `local`, a private one is started.
    """
    # Ray prints its nodes' warnings, such as on how many processes it has started, whatever the log level.
    silenced = patch("ray._private.worker.print_to_stdstream")
    with patch.dict(os.environ, QUIET), warnings.catch_warnings(), silenced:
        warnings.filterwarnings("ignore", module=r"ray\b")
        if ray.is_initialized():
            yield
            return
        address = address or os.environ.get("RAY_ADDRESS")
        address = None if address == "local" else address
        with nullcontext() if address else on_loopback():
            AuthenticationTokenLoader.instance().reset_cache()  # it may hold that of the last cluster
            try:
                with _away_from_here():
                    _join(address) if address else _start_local()
                for name in ("ray", "ray.data", "ray.train", "ray.tune"):
                    logging.getLogger(name).setLevel(logging.CRITICAL)
                yield
            except BaseException:
                # A thread that is still at work would otherwise start a Ray of its own with its next call.
                auto_init_hook.enable_auto_connect = False
                raise
            finally:
                ray.shutdown()


@contextmanager
def _away_from_here() -> Iterator[None]:
    """Ray puts the current folder first on its workers' path, though it may hold a received run's files."""
    if os.getcwd() in map(os.path.abspath, sys.path):
        yield
        return
    if paths := os.environ.get("PYTHONPATH"):  # `connect` puts the environment back
        os.environ["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, paths.split(os.pathsep)))
    with chdir(Path(avforensics.__file__).parents[1]):
        yield


def _join(address: str) -> None:
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise InputError(f"cannot join the Ray cluster at {address}: {first_line(error)}") from error


@contextmanager
def on_loopback() -> Iterator[None]:
    """Ray nodes that start within it listen on the loopback address only, and contact nothing."""
    # Even without a dashboard and with usage reporting off, Ray's API server asks the cloud metadata
    # addresses who hosts it. A local run has no use for that process.
    no_api_server = patch("ray._private.services.start_api_server", return_value=("", None))
    one_node = patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False)
    with patch.dict(os.environ, {**THRIFTY, **os.environ, **PRIVATE}), no_api_server, one_node:
        yield


@forking()
def _start_local() -> None:
    ray.init(
        "local",
        include_dashboard=False,
        log_to_driver=False,
        logging_level=logging.ERROR,
        _node_ip_address="127.0.0.1",
    )


def is_private() -> bool:
    """Whether this process started the cluster, rather than joined it."""
    return ray._private.worker.global_worker.node.is_head()


def causes(error: BaseException) -> Iterator[BaseException]:
    """The error and all that Ray has wrapped in it."""
    yield error
    inner = [
        getattr(error, "cause", None) or error.__cause__,
        *getattr(error, "worker_failures", {}).values(),
    ]
    for cause in filter(None, inner):
        yield from causes(cause)


@contextmanager
def plain_errors() -> Iterator[None]:
    """Raise a user's mistake or a disk's fault that a worker met as itself, without Ray's wrapping."""
    try:
        yield
    except Exception as error:
        for cause in causes(error):
            if isinstance(cause, InputError | OSError) and not isinstance(cause, ray.exceptions.RayError):
                raise cause from None
        raise
