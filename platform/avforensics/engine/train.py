"""Ray Train: a few long-lived worker groups, each of which trains one model after another."""

import socket
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import timedelta
from functools import partial

import ray.train
import torch
from ray.train.collective import broadcast_from_rank_zero
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from avforensics import storage
from avforensics.console import counted, progress
from avforensics.corpus import Options
from avforensics.engine.assignment import TRIAL_FAULTS, Assignment, assign, one_line
from avforensics.engine.cluster import causes, is_private, plain_errors
from avforensics.engine.jobs import Job
from avforensics.engine.resources import Capacity, assigned_device
from avforensics.errors import InputError
from avforensics.keys import digest
from avforensics.startup import importing
from avforensics.training.loop import DivergedError, read_curve

POLL_S = 1.0
COLLECTIVE_TIMEOUT = timedelta(hours=1)  # workers wait for each other's share of a whole pass


def train_all(chains: Sequence[Sequence[Job]], options: Options, watch: Callable[[], None]) -> dict[str, str]:
    """Run each chain's jobs in order, calling `watch` now and then. Gives the failed jobs' causes by key."""
    share = Capacity.of_cluster().share(options.cluster, len(chains), options.cluster.workers)
    lanes = [[job for chain in chains[i :: share.at_once] for job in chain] for i in range(share.at_once)]
    jobs = [job for lane in lanes for job in lane]
    models = [n for job in jobs for n in job.nodes if n.stage.training() and not n.is_trained()]
    title = f"Training {counted(len(models), 'model')}"
    pool = ThreadPoolExecutor(len(lanes))
    with assign(options, share) as assignment, progress(title, len(models) or 1) as update:
        running = [pool.submit(_fit, lane, assignment) for lane in lanes]
        pool.shutdown(wait=False)  # Ctrl-C must not wait for them
        while wait(running, POLL_S).not_done:
            points = [curve[-1] for node in models if (curve := read_curve(node.folder))]
            rate = sum(point["clips_per_s"] for point in points if point["step"] < point["n_steps"])
            note = f"({rate:,.0f} clips/s)" if rate else "" if points else "(starting workers)"
            update(sum(point["step"] / point["n_steps"] for point in points), note)
            watch()
        for lane in running:
            lane.result()
        return _failures(jobs, assignment)


def _failure_file(job: Job, assignment: Assignment) -> str:
    return storage.join(assignment.scratch, f"{digest(job.key)}.failed")


def _failures(jobs: Sequence[Job], assignment: Assignment) -> dict[str, str]:
    files = {job.key: _failure_file(job, assignment) for job in jobs}
    return {key: storage.read_bytes(uri).decode() for key, uri in files.items() if storage.exists(uri)}


def _fit(lane: Sequence[Job], assignment: Assignment) -> None:
    wanted, share = assignment.wanted, assignment.share
    name = "".join(c if c.isalnum() or c in "=.-" else "_" for c in lane[0].trial_name)[:100]
    # Held by reference, so that Ray Train's controller never has to import torch to pass the work on.
    task = ray.put(partial(_work, lane, assignment))

    def start() -> None:
        with importing():
            work = ray.get(task)
        work()

    trainer = _Trainer(
        start,
        backend_config=_backend(),
        scaling_config=ray.train.ScalingConfig(
            num_workers=wanted.workers,
            use_gpu=share.gpus > 0,
            resources_per_worker={"CPU": share.cpus} | ({"GPU": share.gpus} if share.gpus else {}),
        ),
        run_config=ray.train.RunConfig(
            name=f"train-{name}-{uuid.uuid4().hex[:4]}",
            failure_config=ray.train.FailureConfig(max_failures=wanted.retries),
            **assignment.ray_storage(),
        ),
    )
    try:
        with plain_errors():
            trainer.fit()
    except ray.train.TrainingFailedError as error:
        if any(isinstance(cause, ray.exceptions.RayActorError) for cause in causes(error)):
            raise InputError(
                f"training lost a worker, and its {wanted.retries} cluster.retries are used up; "
                "the same command goes on from the last checkpoint"
            ) from error
        raise


class _Trainer(DataParallelTrainer):
    def _create_default_callbacks(self) -> list:
        # The cleaner asks Ray's API server, which a private cluster lacks, and each run would end 12 s late.
        unwanted = PlacementGroupCleanerCallback if is_private() else ()
        return [hook for hook in super()._create_default_callbacks() if not isinstance(hook, unwanted)]


def _backend() -> ray.train.BackendConfig:
    """Local classes are pickled whole, so the controller does not import this module, and torch with it."""

    class Backend(ray.train.backend.Backend):
        share_cuda_visible_devices = True  # NCCL is fastest between GPUs that see each other

    class Config(ray.train.BackendConfig):
        backend_cls = Backend

    return Config()


def _work(lane: Sequence[Job], assignment: Assignment) -> None:
    context = ray.train.get_context()
    rank, n_workers = context.get_world_rank(), context.get_world_size()
    failed = set(_failures(lane, assignment))  # before a restart
    if n_workers > 1:
        _join_group(rank, n_workers)
    for job in lane:
        if failed & {job.key, *job.needs}:
            continue
        worker = assignment.worker(job.trial_name, rank, n_workers)
        try:
            job.work(worker)
        except TRIAL_FAULTS as error:
            storage.write_bytes(_failure_file(job, assignment), one_line(error).encode(errors="replace"))
            failed.add(job.key)
            if n_workers > 1 and not isinstance(error, DivergedError):
                raise  # the others may not have met it, and wait: Ray Train starts them all again


def _join_group(rank: int, n_workers: int) -> None:
    """As TorchTrainer does, but its store would listen on every interface, and ours on the node's own."""
    store, place = None, None
    if rank == 0:
        host = ray.util.get_node_ip_address()
        listener = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        place = (host, listener.getsockname()[1])
        store = torch.distributed.TCPStore(
            *place, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
        )
    place = broadcast_from_rank_zero(place)
    torch.distributed.init_process_group(
        "nccl" if assigned_device().type == "cuda" else "gloo",
        store=store or torch.distributed.TCPStore(*place),
        rank=rank,
        world_size=n_workers,
        timeout=COLLECTIVE_TIMEOUT,
    )
