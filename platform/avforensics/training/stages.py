"""A method's stages as cached nodes. A node is named after its settings, its code and its inputs' names."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import polars as pl
import torch

from avforensics import storage
from avforensics.devices import mixed_precision
from avforensics.errors import InputError
from avforensics.features.clips import Clips
from avforensics.features.extract import Sample, as_stored
from avforensics.features.store import Entry, Store
from avforensics.keys import digest, key_of
from avforensics.methods.base import Batch, Method, Model, Shapes, Stage
from avforensics.sources import code_key
from avforensics.threads import ahead
from avforensics.training import start, weights
from avforensics.training.batches import BATCHES_AHEAD, Feed, collate_on, grouped, shapes_of
from avforensics.training.loop import Worker, train

PART_CLIPS, PART_BYTES = 1024, 128 << 20
WEIGHTS, SHAPES = "weights.safetensors", "shapes.json"


@dataclass(frozen=True)
class Node:
    stage: Stage
    seed: int
    folder: str
    reads: dict[str, Store]  # those of its streams that earlier stages made
    keeps: tuple[str, ...]  # those of its outputs that later stages read
    start: start.Start

    def store(self, stream: str) -> Store:
        return Store(storage.join(self.folder, stream))

    def file(self, name: str) -> str:
        return storage.join(self.folder, name)

    def is_trained(self) -> bool:
        return storage.exists(self.file(WEIGHTS))

    def view(self, clips: Clips, teachers: bool = False) -> Clips:
        """The clips with exactly the streams that the stage reads."""
        names = self.stage.inputs() + (self.stage.teachers() if teachers else ())
        for name in self.reads.keys() & names:
            clips = clips.with_stream(name, self.reads[name])
        return clips.select(names)

    def lacking(self, clips: Clips) -> Clips:
        """The clips for which a kept stream is not stored yet."""
        stored = [pl.col("key").is_in(self.store(name).index()["key"].implode()) for name in self.keeps]
        return clips.filter(~pl.all_horizontal(pl.lit(True), *stored) & pl.col("key").is_first_distinct())


def training_key(clips: Clips) -> str:
    rows = clips.table.filter(split="train").select(pl.concat_str("key", "label").str.join(","))
    return digest(rows.item())


def plan(
    method: Method, seed: int, clips: Clips, data_key: str, cache_uri: str, init: str | None = None
) -> list[Node]:
    keys = {
        name: s.uri.rpartition("/")[2] if isinstance(s, Store) else key_of(s)
        for name, s in clips.sources.items()
    }
    stages, stores, nodes = method.stages(), dict[str, Store](), []
    for i, (stage, origin) in enumerate(zip(stages, start.plan(stages, init), strict=True)):
        names = stage.inputs() + stage.teachers()
        if unknown := [name for name in names if name not in keys]:
            raise InputError(f"stage {stage.name} reads {unknown[0]!r}, which nothing before it gives")
        key = key_of(stage, code_key(__name__), seed, data_key, origin, [keys[name] for name in names])
        later = {name for other in stages[i + 1 :] for name in other.inputs() + other.teachers()}
        folder = storage.join(cache_uri, "stages", f"{stage.name}-{key}")
        reads = {name: stores[name] for name in names if name in stores}
        nodes.append(
            Node(stage, seed, folder, reads, tuple(n for n in stage.outputs() if n in later), origin)
        )
        keys |= {name: f"{key}/{name}" for name in stage.outputs()}
        stores |= {name: nodes[-1].store(name) for name in stage.outputs()}
    return nodes


def training_clips(stage: Stage, clips: Clips) -> Clips:
    """Raises if the stage cannot be trained on them."""
    clips = clips.filter(
        (pl.col("split") == "train") & pl.col("label").is_in([0] if stage.real_only else [0, 1])
    )
    labels = set(clips.table["label"].unique())
    if 0 not in labels or not (stage.real_only or 1 in labels):
        kind = "forged" if 0 in labels else "real"
        raise InputError(f"stage {stage.name} needs {kind} clips, and the train split has no readable one")
    return clips


def load_model(stage: Stage, shapes: Shapes, uri: str, device: torch.device) -> Model:
    model = stage.build({name: tuple(shape) for name, shape in shapes.items()})
    weights.load_into(model, uri)
    return model.to(device).eval()


def model_of(node: Node, device: torch.device) -> Model:
    return load_model(
        node.stage, json.loads(storage.read_bytes(node.file(SHAPES))), node.file(WEIGHTS), device
    )


def passes(samples: Iterable[Sample], device: torch.device) -> Iterator[tuple[list[Sample], Batch]]:
    """Every sample once, in order."""
    groups = grouped(samples, device)
    return ahead(lambda group: (group, collate_on(device, group)), groups, BATCHES_AHEAD.get(device.type, 0))


def emit(stage: Stage, model: Model, batch: Batch) -> dict[str, torch.Tensor]:
    """The stage's streams as they are stored. On a GPU, a heavy stage computes them in bf16."""
    device = batch.lengths.device
    with mixed_precision(device, stage.heavy and device.type == "cuda"):
        emitted = model.emit(batch)
    return {name: values.half() if values.is_floating_point() else values for name, values in emitted.items()}


def by_length(clips: Clips) -> Clips:
    return clips.take(clips.table["n_frames"].to_numpy().argsort(kind="stable"))


def execute(node: Node, clips: Clips, worker: Worker) -> None:
    """Train the node and store its kept streams, doing only what is not done. All workers call it."""
    is_trained, lacking = node.is_trained(), node.lacking(clips)
    worker.barrier()  # nobody writes until all have looked
    if not is_trained:
        _fit(node, node.view(training_clips(node.stage, clips), teachers=True), worker)
    if len(share := by_length(lacking).take(slice(worker.rank, None, worker.n_workers))):
        _emit(node, node.view(share), worker)
    worker.barrier()


def _fit(node: Node, clips: Clips, worker: Worker) -> None:
    shapes = shapes_of(clips)
    torch.manual_seed(node.seed)
    model = node.stage.build(shapes).to(worker.device)
    with torch.no_grad():
        node.start.adopt(model)
        model.fit(lambda: (batch for _, batch in passes(worker.samples(by_length(clips)), worker.device)))
        node.start.initialise(model)
    if schedule := node.stage.training():
        if schedule.batch_size < worker.n_workers:
            raise InputError(
                f"a batch of {schedule.batch_size} cannot be shared by {worker.n_workers} workers"
            )
        feed = Feed(
            clips,
            schedule,
            node.seed,
            worker.samples,
            worker.rank,
            worker.n_workers,
            worker.held_bytes,
            node.stage.teachers(),
        )
        train(model, feed, node.folder, worker, node.stage.name)
    if worker.rank == 0 and not node.is_trained():  # another trial may have finished it meanwhile
        storage.write_bytes(node.file(SHAPES), json.dumps(shapes).encode())
        weights.save(model.state_dict(), node.file(WEIGHTS))
        storage.remove(node.file("checkpoint.safetensors"))
    worker.barrier()


@torch.inference_mode()
def _emit(node: Node, clips: Clips, worker: Worker) -> None:
    model, keys = model_of(node, worker.device), iter(clips.table["key"])
    parts: dict[str, list[Entry]] = {name: [] for name in node.keeps}
    n_bytes = 0

    def flush() -> None:
        for name, entries in parts.items():
            node.store(name).write(entries)
            entries.clear()

    for group, batch in passes(worker.samples(clips), worker.device):
        emitted = emit(node.stage, model, batch)
        streams = {name: as_stored(name, emitted[name].cpu().numpy(), len(group)) for name in parts}
        for i, (sample, key) in enumerate(zip(group, keys, strict=False)):
            for name, values in streams.items():
                parts[name].append(Entry(key, values[i, : sample.n_frames], sample.start_frame))
        n_bytes += sum(values.nbytes for values in streams.values())
        if n_bytes > PART_BYTES or len(parts[node.keeps[0]]) >= PART_CLIPS:
            flush()
            n_bytes = 0
    flush()


def for_inference(stages: Sequence[Stage]) -> list[Stage]:
    """The last stage, and those whose streams it needs outside training."""
    needed = [stages[-1]]
    for stage in reversed(stages[:-1]):
        if any(name in later.inputs() for later in needed for name in stage.outputs()):
            needed.insert(0, stage)
    return needed
