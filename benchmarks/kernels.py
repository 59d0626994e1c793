"""Every GPU target of the kernels, side by side with its baseline. A result is checked before it is timed.

    python benchmarks/kernels.py [--only ips odd_sizes kl_project diffuse others stage]

The exit status is 1 if a target is missed. `--dry-run` takes the same steps on a few clips on the CPU, with
the references and no compiler; it tests this script, and its times mean nothing.
"""

import argparse
import itertools
import sys
from collections.abc import Callable
from functools import partial

import torch
import torch_baselines as baselines
from timing import Call, Table, cpu_seconds, gpu_seconds, require
from torch import Tensor

import avforensics_kernels as ops

# Clips, frames, classes, and the speed-up wanted over compiled torch.
IPS_TARGETS = {(64, 256, 4): 10, (4096, 256, 4): 12, (65_536, 256, 4): 20, (1024, 2048, 8): 12}
MEDIUM, LARGE = (4096, 256, 4), (65_536, 256, 4)
SECTIONS = ("ips", "odd_sizes", "kl_project", "diffuse", "others", "stage")


def require_close(ours: Tensor, exact: Tensor, what: str, floor: float = 1e-12, spared: float = 0) -> None:
    """`spared` is the share that may differ: soft-NMS can settle a near tie otherwise than float64 does."""
    errors = (ours - exact).abs() / exact.abs().clamp(min=floor)
    n_wrong = (~(errors < 1e-5)).sum()
    require(n_wrong <= spared * errors.numel(), f"{what} has a relative error of {errors.max():.1e}")


class Benchmark:
    def __init__(self, dry_run: bool) -> None:
        self.dry_run, self.table = dry_run, Table()

    def ips(self) -> None:
        for size, target in IPS_TARGETS.items():
            problem = self._problem(*size)
            exact = baselines.ips_literal(*(x.double() for x in problem))
            times = {
                form.__name__: self._time_compiled(form, problem, exact)
                for form in (baselines.ips_literal, baselines.ips_scales, baselines.ips_columns)
            }
            best = min(times, key=lambda name: times[name])
            self.table.add(f"ips {size}", self._time_ips(problem), f"compiled {best}", times[best], target)

    def odd_sizes(self) -> None:
        even_s, n_elements = self._time_ips(self._problem(*LARGE)), torch.Size(LARGE).numel()
        for n_frames, n_classes in itertools.product((75, 225, 751), (3, 5, 11)):
            size = n_elements // (n_frames * n_classes), n_frames, n_classes
            ours_s = self._time_ips(self._problem(*size))
            self.table.add(f"ips {size}", ours_s, f"as many elements: {LARGE}", even_s, 1 / 2)

    def kl_project(self) -> None:
        for size, fill in itertools.product((MEDIUM, LARGE), (0.3, 0.99)):
            S, A, q = problem = self._problem(*size, fill)
            Q = ops.kl_project(S, A, q).Q.double()
            violation = max(((A[..., None] * Q).mean(1) - q)[:, 1:].abs().max(), (Q.sum(2) - 1).abs().max())
            require(violation < 1e-5, f"kl_project violates a constraint by {violation:.1e}")
            ours_s, ips_s = self._time(partial(ops.kl_project, S, A, q)), self._time_ips(problem)
            self.table.add(f"kl_project {size}, {fill} of feasible", ours_s, "ips", ips_s, 1 / 3)

    def diffuse(self) -> None:
        """The baseline is given its matrix, while the kernel's time includes building the graph."""
        for n_nodes, beta in itertools.product((32, 128), (0.7, 0.9)):
            proposals = self._proposals(n_nodes)
            system = torch.eye(n_nodes) - beta * baselines.transitions(
                proposals.spans.double(), proposals.classes
            )
            right = (1 - beta) * proposals.scores
            ours = partial(ops.diffuse, proposals, [beta])
            require_close(ours()[0], torch.linalg.solve(system, right.double()), "diffuse", floor=1)
            solve_s = self._time(partial(torch.linalg.solve, system.float(), right), graph=False)
            self.table.add(
                f"diffuse {tuple(right.shape)}, β {beta}", self._time(ours), "linalg.solve", solve_s, 5
            )

    def others(self) -> None:
        """A kernel that loses to torch here has no reason to exist."""
        spans, scores, _, counts = self._proposals(32)
        for ours, form, last in (
            (lambda: ops.fuse_wavelets(spans, scores / 4, counts, 225), baselines.fuse_wavelets, 225),
            (lambda: ops.soft_nms(spans, scores / 4, max_out=8).scores, baselines.soft_nms_scores, 8),
        ):
            exact = form(spans.double(), scores.double() / 4, last)
            require_close(ours(), exact, form.__name__, floor=1, spared=1e-3)
            compiled_s = self._time_compiled(form, (spans, scores / 4, last), exact)
            self.table.add(
                f"{form.__name__} {tuple(scores.shape)}", self._time(ours), "compiled", compiled_s, 1
            )

        curves = torch.nn.functional.interpolate(torch.rand(len(spans), 3, 10), 225, mode="linear").mT
        propose = partial(ops.propose, curves.contiguous(), [0.3, 0.5, 0.7, 0.9])
        reference = partial(propose, backend="reference")
        require_close(propose().scores, reference().scores, "propose", floor=1)
        reference_s = self._time(
            reference, graph=False
        )  # its shapes depend on values, so it cannot be captured
        self.table.add(f"propose {tuple(curves.shape)}", self._time(propose), "reference", reference_s, 1)

    def stage(self) -> None:
        import pseudo_labels  # the only part that needs more than the kernels' package

        torch.set_default_device(None)  # while one is set, every torch call takes a detour through Python
        with ops.use_backend("reference"):
            pseudo_labels.on_cpu(self.table, self._clips(2048))
        if not self.dry_run:
            pseudo_labels.on_gpu(self.table)

    def _clips(self, n_clips: int) -> int:
        return 2 if self.dry_run else n_clips

    def _problem(self, n_clips: int, n_frames: int, n_classes: int, fill: float = 0.3) -> tuple[Tensor, ...]:
        S = torch.randn(self._clips(n_clips), n_frames, n_classes).softmax(2)
        A, q = torch.rand(S.shape[:2]), torch.rand(len(S), n_classes) + 0.1
        return S, A, q * (fill * A.mean(1) / q[:, 1:].sum(1))[:, None]

    def _proposals(self, n_nodes: int) -> ops.Proposals:
        shape = self._clips(4096), n_nodes
        spans = (torch.rand(*shape, 2) * torch.tensor([180, 40]) + 1).floor().cumsum(2)
        return ops.Proposals(
            spans, torch.rand(shape), torch.randint(3, shape), torch.full(shape[:1], n_nodes)
        )

    def _time(self, call: Call, graph: bool = True) -> float:
        return cpu_seconds(call, 1) if self.dry_run else gpu_seconds(call, graph)

    def _time_ips(self, problem: tuple[Tensor, ...]) -> float:
        S, A, q = problem
        ours = partial(ops.ips, S, A, q, max_iters=20, tol=0)
        require_close(ours().Q, baselines.ips_literal(S.double(), A.double(), q.double()), "ips")
        return self._time(ours)

    def _time_compiled(self, form: Callable[..., Tensor], inputs: tuple[object, ...], exact: Tensor) -> float:
        torch.compiler.reset()
        compiled = partial(torch.compile(form, dynamic=False, disable=self.dry_run), *inputs)
        require_close(compiled(), exact, f"compiled {form.__name__}", floor=1, spared=1e-3)
        return self._time(compiled)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--dry-run", action="store_true")
    args = parser.parse_args()
    if not args.dry_run and not torch.cuda.is_available():
        parser.error("no GPU was found; benchmarks/pseudo_labels.py measures the CPU")
    print("Dry run" if args.dry_run else torch.cuda.get_device_name(), f"with torch {torch.__version__}\n")
    torch.manual_seed(0)
    torch.set_default_device("cpu" if args.dry_run else "cuda")
    benchmark = Benchmark(args.dry_run)
    with ops.use_backend("reference" if args.dry_run else "triton"):
        for section in sorted(args.only, key=SECTIONS.index):
            getattr(benchmark, section)()
    sys.exit(bool(benchmark.table.missed) and not args.dry_run)


if __name__ == "__main__":
    main()
