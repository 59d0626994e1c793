"""Every kernel compiles for the A100 and the H100, which needs no GPU."""

import json
import os
import subprocess
import sys

import pytest

pytest.importorskip("triton")


@pytest.fixture(scope="module")
def compile_kernels(benchmarks):
    def run(*options):
        # In a process of its own, since this one may have loaded Triton as an interpreter.
        command = [
            sys.executable,
            benchmarks / "kernel_assembly.py",
            "--json",
            "--arch",
            "80",
            "90",
            *options,
        ]
        done = subprocess.run(
            command, env=os.environ | {"TRITON_INTERPRET": "0"}, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return {(facts["name"], facts["arch"]): facts for facts in map(json.loads, done.stdout.splitlines())}

    return run


@pytest.fixture(scope="module")
def compiled(compile_kernels):
    return compile_kernels()


@pytest.mark.parametrize("arch", [80, 90])
def test_every_op_compiles(compiled, arch):
    names = {name.split()[0] for name, compiled_for in compiled if compiled_for == arch}
    assert names == {"ips", "kl_project", "propose", "diffuse", "fuse_wavelets", "soft_nms"}


@pytest.mark.parametrize("op", ["ips", "kl_project", "propose"])
def test_a_new_length_reuses_the_binary(compiled, op):
    assert compiled[f"{op} 225x4 float32", 90]["binary"] == compiled[f"{op} 256x4 float32", 90]["binary"]


def test_ips_reads_whole_frames_and_uses_no_shared_memory(compiled):
    facts = compiled["ips 256x4 float32", 90]
    assert facts["wide_loads"] > 0
    assert facts["shared_bytes"] == 0


@pytest.mark.slow
def test_odd_sizes_and_many_classes_fit_in_shared_memory(compile_kernels):
    assert max(facts["shared_bytes"] for facts in compile_kernels("--all-sizes").values()) <= 64 * 1024
