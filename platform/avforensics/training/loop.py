"""The one training loop, for Ray Train workers, Tune trials and plain processes alike."""

import json
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from avforensics import storage
from avforensics.devices import mixed_precision
from avforensics.errors import InputError
from avforensics.features.clips import Clips
from avforensics.features.extract import Sample
from avforensics.methods.base import Batch, Model
from avforensics.nn.frames import sum_over_workers
from avforensics.training import weights
from avforensics.training.batches import HELD_BYTES, Feed, Reader, collate_on, grouped, is_small
from avforensics.training.parallel import data_parallel

CURVE_POINTS, MAX_STEPS_BETWEEN_POINTS = 60, 200
Point = dict[str, float]


class DivergedError(InputError):
    """The loss or its gradient stopped being finite."""


@dataclass(frozen=True)
class Worker:
    """Where a stage runs."""

    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    read: Reader = Clips.read
    rank: int = 0
    n_workers: int = 1
    checkpoint_every_s: float = 60.0
    on_point: Callable[[str, Point], None] = lambda stage, point: None
    held_bytes: int = HELD_BYTES

    def samples(self, clips: Clips) -> Iterator[Sample]:
        """A small set is read by this process, sooner than any reader could start."""
        return clips.read() if is_small(clips, self.held_bytes) else self.read(clips)

    def barrier(self) -> None:
        if self.n_workers > 1:
            torch.distributed.barrier()


def lr_factor(step: int, n_steps: int, warmup: float) -> float:
    rise = max(warmup * n_steps, 1)
    return min((step + 1) / rise, (1 + math.cos(math.pi * max(step - rise, 0) / max(n_steps - rise, 1))) / 2)


def read_curve(folder: str) -> list[Point]:
    uri = storage.join(folder, "curve.json")
    return json.loads(storage.read_bytes(uri)) if storage.exists(uri) else []


class _Objective(nn.Module):
    """Makes the loss the forward pass, which is what DistributedDataParallel hooks into."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: Batch, progress: float) -> Tensor:
        return self.model.loss(batch, progress)


def train(model: Model, feed: Feed, folder: str, worker: Worker, name: str) -> None:
    """Take the schedule's steps, from the checkpoint in `folder` if there is one.

    The batch, the learning rate and the random state follow from the seed and the step's number, so weights
    (with the LAD prior), optimiser and step are the whole state.
    """
    schedule, device = feed.schedule, worker.device
    objective = data_parallel(_Objective(model), device) if worker.n_workers > 1 else _Objective(model)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, schedule.lr, weight_decay=schedule.weight_decay, fused=True)
    checkpoint = storage.join(folder, "checkpoint.safetensors")
    first = _restore(checkpoint, model, optimizer) if storage.exists(checkpoint) else 0
    curve = [point for point in read_curve(folder) if point["step"] <= first]
    worker.barrier()

    model.train()
    every = min(max(feed.n_steps // CURVE_POINTS, 1), MAX_STEPS_BETWEEN_POINTS)
    recent: list[Tensor] = []  # losses stay on the device between points, so that no step waits for it
    pointed_at = saved_at = time.monotonic()
    for step, batch in enumerate(feed.batches(first, device, partial(_suspicion, model, device)), first):
        _seed(device, feed.seed, step, worker.rank)
        optimizer.param_groups[0]["lr"] = schedule.lr * lr_factor(step, feed.n_steps, schedule.warmup)
        with mixed_precision(device):
            loss = objective(batch.to(device), step / feed.n_steps)
        optimizer.zero_grad()
        # Shares differ by a clip where the batch does not divide evenly.
        loss = loss * (len(batch.lengths) * worker.n_workers / schedule.batch_size)
        loss.backward()
        norm = nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
        optimizer.step()
        recent.append(loss.detach() + 0 * norm)  # not finite if the gradient is not

        if (step + 1) % every and step + 1 < feed.n_steps:
            continue
        losses = (sum_over_workers(torch.stack(recent)) / worker.n_workers).tolist()  # so all stop together
        _require_finite(losses, step + 1 - len(losses), feed, name)
        now = time.monotonic()
        point = {
            "step": step + 1,
            "n_steps": feed.n_steps,
            "epoch": (step + 1) / feed.epoch_steps,
            "loss": sum(losses) / len(losses),
            "clips_per_s": len(losses) * schedule.batch_size / (now - pointed_at),
            **model.watch(),
        }
        curve.append(point)
        recent, pointed_at = [], now
        if worker.rank == 0:
            storage.write_bytes(storage.join(folder, "curve.json"), json.dumps(curve).encode())
            if now - saved_at >= worker.checkpoint_every_s:
                weights.save(_state(model, optimizer, step + 1), checkpoint)
                saved_at = now
            worker.on_point(name, point)


@torch.no_grad()
def _suspicion(model: Model, device: torch.device, samples: Sequence[Sample]) -> np.ndarray:
    model.eval()
    try:
        scores = [model.suspicion(collate_on(device, group)) for group in grouped(samples, device)]
    except NotImplementedError as error:
        raise InputError(
            f"{type(model).__name__} cannot pick the window of a long forged clip to train on: give it a "
            "`suspicion` method, or raise its schedule's batch_frames"
        ) from error
    finally:
        model.train()
    return torch.cat(scores).float().cpu().numpy()


def _seed(device: torch.device, *numbers: int) -> None:
    seed = int(np.random.SeedSequence(numbers).generate_state(1)[0])
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


def _require_finite(losses: list[float], first_step: int, feed: Feed, name: str) -> None:
    for step, loss in enumerate(losses, first_step):
        if not math.isfinite(loss):
            clips = ", ".join(feed.ids(step))
            raise DivergedError(f"{name}: the loss or its gradient is not finite at step {step}, on: {clips}")


def _state(model: Model, optimizer: torch.optim.Optimizer, step: int) -> dict[str, Tensor]:
    state = {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
    for index, slots in optimizer.state_dict()["state"].items():
        state |= {f"optimizer/{index}/{slot}": tensor for slot, tensor in slots.items()}
    return state | {"step": torch.tensor(step)}


def _restore(uri: str, model: Model, optimizer: torch.optim.Optimizer) -> int:
    state = weights.load(uri)
    model.load_state_dict({k.removeprefix("model/"): v for k, v in state.items() if k.startswith("model/")})
    slots: dict[int, Any] = {}
    parameters = optimizer.param_groups[0]["params"]
    for key, tensor in state.items():
        if key.startswith("optimizer/"):
            _, index, slot = key.split("/")
            if slot != "step":  # the fused step needs a moment laid out in memory as its parameter is
                tensor = torch.empty_like(parameters[int(index)]).copy_(tensor)
            slots.setdefault(int(index), {})[slot] = tensor
    optimizer.load_state_dict({**optimizer.state_dict(), "state": slots})
    return int(state["step"])
