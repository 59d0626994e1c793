"""Compile every kernel for a GPU that need not be there, and report what the compiler made of it.

python benchmarks/kernel_assembly.py [--arch 90] [--only ips] [--all-sizes] [--json] [--dump DIR]
"""

import argparse
import json
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import CompiledKernel

import avforensics_kernels as ops

Call = Callable[[], object]


def compile_call(call: Call, arch: int) -> CompiledKernel:
    """Run `call` on CPU tensors up to its launch, so that the kernel is specialised as it is in use."""
    compiled = []
    launch = triton.JITFunction.run

    def compile_only(kernel: Any, *args: object, warmup: bool, **kwargs: object) -> None:
        compiled.append(launch(kernel, *args, warmup=True, **kwargs))

    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: arch,  # Triton keeps one cache per device
            get_current_stream=lambda device: 0,
            get_current_target=lambda: GPUTarget("cuda", arch, 32),
        )
    )
    with (
        mock.patch.object(triton.JITFunction, "run", compile_only),
        mock.patch("avforensics_kernels.backends._check_triton_can_run"),
        ops.use_backend("triton"),
    ):
        call()
    (kernel,) = compiled
    return kernel


def disassemble(kernel: CompiledKernel) -> str:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        Path(cubin.name).write_bytes(kernel.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", "--dump-sass", cubin.name]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def describe(kernel: CompiledKernel, listing: str) -> dict[str, Any]:
    """Static counts per thread; a loop is a stretch that a conditional branch jumps back over."""
    code = [(int(at, 16), text) for at, text in re.findall(r"/\*([0-9a-f]{4,})\*/\s+(.*?);", listing)]
    jumps = [(re.search(r"^@.*BRA.* 0x([0-9a-f]+)", text), at) for at, text in code]
    bounds = [(int(jump[1], 16), at) for jump, at in jumps if jump and int(jump[1], 16) < at]
    loops = [[text for at, text in code if first <= at <= last] for first, last in bounds]
    usage = dict(re.findall(r"\b(REG|STACK):(\d+)", listing))
    return {
        "binary": kernel.hash[:8],
        "warps": kernel.metadata.num_warps,
        "registers": int(usage["REG"]),
        "spilled_bytes": int(usage["STACK"]),
        "shared_bytes": kernel.metadata.shared,
        "instructions": len(code),
        "wide_loads": sum("LDG.E.128" in text for _, text in code),
        "loops": [len(loop) for loop in loops],
        "loop_shuffles": [sum("SHFL" in text for text in loop) for loop in loops],
        "loop_shared": [sum("LDS" in text or "STS" in text for text in loop) for loop in loops],
    }


def calls(all_sizes: bool) -> Iterator[tuple[str, Call]]:
    lengths = torch.zeros(2, dtype=torch.int64)
    sizes = [(256, 4, torch.float32), (225, 4, torch.float32), (90_000, 5, torch.bfloat16)]
    if all_sizes:
        odd = [(n_frames, n_classes) for n_frames in (75, 225, 751) for n_classes in (3, 5, 11)]
        sizes += [(*size, torch.float32) for size in [(2048, 8), *odd, (75, 4), (256, 16), (256, 64)]]
    for n_frames, n_classes, dtype in sizes:
        scores = torch.empty(2, n_frames, n_classes, dtype=dtype)
        name = f"{n_frames}x{n_classes} {str(dtype).removeprefix('torch.')}"
        for solver in (ops.ips, ops.kl_project):
            yield f"{solver.__name__} {name}", partial(solver, scores, scores[..., 0], scores[:, 0], lengths)
        if n_classes == 4 or n_frames == 90_000:
            yield f"propose {name}", partial(ops.propose, scores, [0.3, 0.5, 0.7], lengths)
    for n_nodes in (32, 128) if all_sizes else (32,):
        spans, scores = torch.empty(2, n_nodes, 2), torch.empty(2, n_nodes)
        proposals = ops.Proposals(spans, scores, scores.long(), lengths)
        yield f"diffuse {n_nodes}", partial(ops.diffuse, proposals, [0.7])
    yield "fuse_wavelets", partial(ops.fuse_wavelets, spans, scores, lengths, 225)
    yield "soft_nms", partial(ops.soft_nms, spans, scores)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arch", type=int, nargs="+", default=[90])
    parser.add_argument("--only", default="", help="a regular expression for the names to compile")
    parser.add_argument("--all-sizes", action="store_true", help="also odd sizes and many classes")
    parser.add_argument("--json", action="store_true", help="print one object a line")
    parser.add_argument("--dump", type=Path, help="write each kernel's assembly and layouts to this folder")
    args = parser.parse_args()
    for arch in args.arch:
        for name, call in calls(args.all_sizes):
            if not re.search(args.only, name):
                continue
            kernel = compile_call(call, arch)
            listing = disassemble(kernel)
            facts = describe(kernel, listing)
            if args.json:
                print(json.dumps({"name": name, "arch": arch, **facts}))
            else:
                print(f"sm_{arch} {name:28}", *(f"{key}={value}" for key, value in facts.items()), flush=True)
            if args.dump:
                args.dump.mkdir(parents=True, exist_ok=True)
                stem = f"{name.replace(' ', '_')}_sm{arch}"
                (args.dump / f"{stem}.sass").write_text(listing)
                (args.dump / f"{stem}.ttgir").write_text(kernel.asm["ttgir"])


if __name__ == "__main__":
    main()
