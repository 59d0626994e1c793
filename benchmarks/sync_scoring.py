"""Scoring with the paper-size sync model, against the released schedule and a plain encode-once loop.

    python benchmarks/sync_scoring.py [--device cpu|cuda] [--frames N]

The weights are random, which changes no timing. Exits non-zero if a target is missed.
"""

import argparse
from collections.abc import Callable
from functools import partial

import torch
from timing import Table, cpu_seconds, gpu_seconds, require
from torch import Tensor, nn

from avforensics.config import compose
from avforensics.devices import default_device
from avforensics.features.log_mel import N_BANDS, STEPS_PER_FRAME
from avforensics.methods.base import STREAMS, Batch
from avforensics.methods.sync_anomaly.delays import ABSENT, MAX_DELAY, N_DELAYS, band
from avforensics.methods.sync_anomaly.paper import PaperNetwork
from avforensics.nn.frames import take
from avforensics.settings import Settings

RELEASED_VISUAL_PASSES = 2 * N_DELAYS
PLAIN_BATCH = 16
MAX_ERROR = 0.02  # total variation between two delay distributions; bf16 keeps 8 bits


def ours(network: PaperNetwork, batch: Batch) -> Tensor:
    with network.precision(batch.lengths.device):
        return band(network, *(network.encode_all(stream, batch) for stream in STREAMS), batch.lengths)[0]


def see(network: PaperNetwork, batch: Batch, centres: Tensor) -> Tensor:
    """Each window's five frames through the whole ResNet, with nothing shared."""
    frames = (centres[:, None] + torch.arange(-2, 3, device=centres.device)).clamp(0, batch.n_frames - 1)
    maps = network.see_frames(batch.streams["visual"][0, frames.flatten()])
    return network.see_windows(maps.unflatten(0, frames.shape))


def partners(batch: Batch, centres: Tensor) -> Tensor:
    delays = torch.arange(-MAX_DELAY, MAX_DELAY + 1, device=centres.device)
    return (centres[:, None] + delays).clamp(0, batch.n_frames - 1)


def released(network: PaperNetwork, batch: Batch, centre: Tensor) -> Tensor:
    """One window's logits. The window is copied for every delay, and that batch is encoded twice."""
    for _ in range(RELEASED_VISUAL_PASSES // N_DELAYS):
        visual = see(network, batch, centre.expand(N_DELAYS))
    audio = network.encode("audio", batch, partners(batch, centre))[0]
    return network.compare(visual[:, None], audio[:, None]).flatten()


def plain(network: PaperNetwork, batch: Batch) -> Tensor:
    """Every window encoded once, in fp32 and in batches."""
    frames = torch.arange(batch.n_frames, device=batch.lengths.device)
    audio = network.encode("audio", batch, frames[None])
    rows = [
        network.compare(see(network, batch, centres)[:, None], take(audio, partners(batch, centres)[None])[0])
        for centres in frames.split(PLAIN_BATCH)
    ]
    return torch.cat(rows)[:, 0]


def timed(call: Callable[[], Tensor], device: torch.device) -> tuple[Tensor, float]:
    results: list[Tensor] = []

    def keep() -> None:
        results[:] = [call()]

    seconds = gpu_seconds(keep, graph=False, calls=1) if device.type == "cuda" else cpu_seconds(keep, 1)
    return results[0], seconds


def noise(n_frames: int, device: torch.device) -> Batch:
    streams = {
        "visual": torch.randint(256, (1, n_frames, 224, 224, 3), dtype=torch.uint8),
        "audio": 3 * torch.randn(1, n_frames, STEPS_PER_FRAME, N_BANDS),
    }
    return Batch(streams, torch.tensor([n_frames])).to(device)


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default=default_device())
    parser.add_argument("--frames", type=int, help="default: 50 on the CPU, 500 on a GPU")
    args = parser.parse_args()
    on_gpu = args.device.type == "cuda"
    torch.manual_seed(0)
    batch = noise(max(args.frames or (500 if on_gpu else 50), N_DELAYS), args.device)
    sync = Settings.of(compose(["method=sync_anomaly", "profile=paper"])).method.stages()[0]
    network = sync.build({name: values.shape[2:] for name, values in batch.streams.items()}).network
    network.to(args.device)
    # Untrained statistics would shrink every token to nothing, and any two schedules would then agree.
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d | nn.BatchNorm3d):
            module.momentum = None
    for stream in STREAMS:
        network.encode(stream, batch, torch.tensor([[2, 7]], device=args.device))
    network.eval()

    centre = torch.tensor([batch.n_frames // 2], device=args.device)
    fast, fast_s = timed(partial(ours, network, batch), args.device)
    once, once_s = timed(partial(plain, network, batch), args.device)
    one, one_s = timed(partial(released, network, batch, centre), args.device)
    once = once.masked_fill(fast == ABSENT, ABSENT)
    errors = [
        (a.softmax(-1) - b.softmax(-1)).abs().sum(-1).max() / 2
        for a, b in ((fast, once), (fast[centre], one))
    ]
    require(max(errors) < MAX_ERROR, f"the delay distributions differ by {max(errors):.4f}")
    spread = (one.softmax(0) - 1 / N_DELAYS).abs().sum() / 2
    require(spread > 3 * errors[1], "the distributions are too flat to compare")

    print(f"{args.device}, {batch.n_frames} frames; times are for one window.")
    print(f"Total variation from fp32: at most {max(errors):.4f}; of fp32 from uniform: {spread:.4f}.\n")
    table, window_s = Table(), fast_s / batch.n_frames
    table.add("sync scoring", window_s, "released schedule", one_s, 100 if on_gpu else 50)
    table.add("sync scoring", window_s, "encode once, fp32", once_s / batch.n_frames, 2 if on_gpu else None)
    raise SystemExit(bool(table.missed))


if __name__ == "__main__":
    main()
