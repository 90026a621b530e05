"""The CPU back end on processors other than this one."""

import json
import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

import pytest

REPO = Path(__file__).resolve().parents[2]

x86_linux = pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64"), reason="needs Linux on x86-64"
)


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")


def run(*command):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def kernels_of(temper, isa):
    archive = temper.path.parent / "src" / "backends" / "cpu" / f"libtemper_cpu_{isa}.a"
    if not archive.is_file():
        pytest.skip(f"{archive} is missing")
    return archive


@x86_linux
@pytest.mark.parametrize("isa", ["avx2", "avx512"])
def test_kernels_define_nothing_that_other_code_could_link_to(temper, isa):
    """A shared inline function compiled with these instructions might be the copy that the linker keeps."""
    listing = run("nm", "--demangle", "--defined-only", kernels_of(temper, isa))
    shared = re.findall(r"^\w+ [TW] (.*)$", listing, re.MULTILINE)
    assert shared
    assert [name for name in shared if f"temper::cpu::{isa}::" not in name] == []
    assert "_GLOBAL__sub_I" not in listing, "a static initialiser would run on every processor"


@x86_linux
@pytest.mark.parametrize(
    ("processor", "family"), [("qemu64", "portable"), ("IvyBridge", "portable"), ("Haswell", "avx2")]
)
def test_one_program_runs_on_older_processors(temper, processor, family):
    need("qemu-x86_64")
    emulated = ["qemu-x86_64", "-cpu", processor, temper.path]
    devices = json.loads(run(*emulated, "devices", "--json"))
    assert [device["family"] for device in devices if device["id"] == "cpu"] == [family]
    assert run(*emulated, "check", "--device", "cpu", "--quick", "--op", "rope_store").endswith(" passed, 0 failed\n")


def test_posing_as_an_unknown_family_is_refused(temper):
    assert "portable" in temper.error("check", "--device", "cpu", "--pose-as", "mmx")


@x86_linux
def test_neon_kernels_agree_with_the_portable_ones(temper, tmp_path):
    """The two share their layouts, and the portable ones are checked against the references."""
    need("aarch64-linux-gnu-g++", "qemu-aarch64", "c++")
    source, build = REPO / "tests" / "cross", REPO / "build" / "aarch64"
    target = {"SYSTEM_NAME": "Linux", "SYSTEM_PROCESSOR": "aarch64", "CXX_COMPILER": "aarch64-linux-gnu-g++"}
    settings = [f"-DCMAKE_{name}={value}" for name, value in target.items()]
    run("cmake", "-S", source, "-B", build, "-G", "Ninja", "-DTEMPER_WERROR=ON", *settings)
    run("cmake", "--build", build, "--parallel", os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or os.cpu_count())
    flags = ["-std=c++20", "-DTEMPER_ISA=portable", "-I", REPO / "src"]
    run("c++", *flags, source / "print_kernels.cpp", kernels_of(temper, "portable"), "-o", tmp_path / "portable")

    expected = run(tmp_path / "portable").splitlines()
    found = run("qemu-aarch64", "-cpu", "neoverse-n1", build / "print_kernels").splitlines()
    assert len(expected) > 700
    for portable, neon in zip(map(str.split, expected), map(str.split, found), strict=True):
        values = [float(text) for text in portable[1:]]
        scale = max(map(abs, values))
        assert 0 < scale < float("inf"), portable[0]
        # Only the fusing of multiplications and additions differs.
        assert [float(text) for text in neon[1:]] == pytest.approx(values, rel=0, abs=2e-5 * scale), portable[0]
