"""Ray Train: a few long-lived worker groups, each of which trains one model after another."""

import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial

import ray.train
import torch
from ray.train.torch import TorchConfig, TorchTrainer, get_device
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from avforensics import storage
from avforensics.console import progress
from avforensics.engine import data
from avforensics.engine.cluster import marked, plain_errors, require_visible
from avforensics.engine.monitor import publish
from avforensics.engine.resources import Capacity, Share, assigned_device
from avforensics.errors import InputError
from avforensics.settings import Options
from avforensics.training.loop import DivergedError, Worker, read_curve
from avforensics.training.stages import Node

POLL_S = 2.0


@dataclass(frozen=True)
class Job:
    name: str
    nodes: list[Node]  # for the progress display
    work: Callable[[Worker], None]  # safe to repeat: it does only what is not done


def train_all(jobs: Sequence[Job], options: Options, watch: Callable[[], None]) -> dict[str, str]:
    """Run the jobs, calling `watch` now and then. Gives the cause by name for those that cannot be done."""
    wanted = options.cluster
    share = Capacity.of_cluster().share(wanted, len(jobs), wanted.workers)
    scratch = storage.join(options.cache, "ray", uuid.uuid4().hex)
    nodes = {node.folder: node for job in jobs for node in job.nodes if node.stage.training()}
    pending = [node for node in nodes.values() if not node.is_trained()]
    pool = ThreadPoolExecutor(share.at_once)
    try:
        with (
            marked(options.cache) as marker,
            progress(f"Training {len(pending)} models", len(pending) or 1) as update,
        ):
            lanes = [jobs[i :: share.at_once] for i in range(share.at_once)]
            running: list[Future] = [
                pool.submit(_fit, lane, share, options, scratch, marker) for lane in lanes
            ]
            while wait(running, POLL_S).not_done:
                points = [curve[-1] for node in pending if (curve := read_curve(node.folder))]
                rate = sum(point["clips_per_s"] for point in points if point["step"] < point["n_steps"])
                update(sum(point["step"] / point["n_steps"] for point in points), f"({rate:,.0f} clips/s)")
                watch()
            for lane in running:
                lane.result()
        failed = {job.name: _failure_file(scratch, job) for job in jobs}
        return {name: storage.read_bytes(uri).decode() for name, uri in failed.items() if storage.exists(uri)}
    finally:
        pool.shutdown(wait=False)
        storage.remove(scratch)


def _failure_file(scratch: str, job: Job) -> str:
    return storage.join(scratch, f"{uuid.uuid5(uuid.NAMESPACE_OID, job.name).hex}.failed")


def _fit(lane: Sequence[Job], share: Share, options: Options, scratch: str, marker: str) -> None:
    workers = options.cluster.workers
    filesystem, path = storage.resolve(scratch)
    resources = {"CPU": share.cpus, "GPU": share.gpus} if share.gpus else {"CPU": share.cpus}
    name = "".join(c if c.isalnum() or c in "=.-" else "_" for c in lane[0].name)
    # Held by reference, so that Ray Train's controller never has to import torch to pass the work on.
    task = ray.put(partial(_work, lane, share, scratch, marker, options.cluster.checkpoint_every_s))
    # One worker needs no process group, and so opens no port for one.
    kind = (
        DataParallelTrainer
        if workers == 1
        else partial(TorchTrainer, torch_config=TorchConfig(timeout_s=4 * 3600))
    )
    trainer = kind(
        lambda: ray.get(task)(),
        scaling_config=ray.train.ScalingConfig(
            num_workers=workers, use_gpu=share.gpus > 0, resources_per_worker=resources
        ),
        run_config=ray.train.RunConfig(
            name=f"train-{name}-{uuid.uuid4().hex[:4]}",
            storage_path=path,
            storage_filesystem=filesystem,
            failure_config=ray.train.FailureConfig(max_failures=options.cluster.retries),
        ),
    )
    with plain_errors():
        trainer.fit()


def _work(lane: Sequence[Job], share: Share, scratch: str, marker: str, checkpoint_every_s: float) -> None:
    require_visible([marker])
    torch.set_num_threads(share.cpus)
    context = ray.train.get_context()
    rank, n_workers = context.get_world_rank(), context.get_world_size()
    device = assigned_device() if n_workers == 1 else get_device()
    read = partial(data.stream, cpus=share.reader_cpus)
    for job in lane:
        try:
            job.work(Worker(device, read, rank, n_workers, checkpoint_every_s, partial(publish, job.name)))
        except InputError as error:
            if n_workers > 1 and not isinstance(error, DivergedError):
                raise  # the other workers may not have met it
            storage.write_bytes(_failure_file(scratch, job), str(error).encode())
