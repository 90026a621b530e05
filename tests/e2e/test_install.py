"""What `cmake --install` gives, and what a wheel holds. Nothing of Temper is compiled again."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

REPO = Path(__file__).resolve().parents[2]
WARNINGS = "-Wall -Wextra -Wpedantic -Wconversion -Werror"


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def install(temper, tmp_path_factory):
    """install(*flags) is an installation that has since been moved."""
    if not (temper.path.parent / "cmake_install.cmake").exists():
        pytest.skip(f"{temper.path} is not in a build folder")

    def make(*flags):
        folder = tmp_path_factory.mktemp("install")
        run("cmake", "--install", temper.path.parent, "--prefix", folder / "first", *flags)
        return (folder / "first").rename(folder / "moved here")

    return make


@pytest.fixture(scope="module")
def prefix(install):
    return install()


@pytest.fixture(scope="module")
def path(synth_model):
    return synth_model("tiny-llama")


@pytest.fixture(scope="module")
def greedy(prefix, path):
    """greedy(*flags) is the text of the installed program's reply."""
    command = [prefix / "bin" / "temper", "run", "-m", path, "--temp", 0, "--json"]
    return lambda *flags: json.loads(run(*command, *flags))["text"]


def test_a_cmake_project_links_the_library(prefix, greedy, path, tmp_path):
    source, build = shutil.copytree(REPO / "examples", tmp_path / "source"), tmp_path / "build"
    flags = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_CXX_FLAGS={WARNINGS}", "-DCMAKE_NO_SYSTEM_FROM_IMPORTED=ON"]
    run("cmake", "-S", source, "-B", build, "-G", "Ninja", *flags)
    run("cmake", "--build", build)
    assert run(build / "generate", path, "Once") == greedy("--raw", "-p", "Once", "-n", 32) + "\n"
    assert run(build / "chat", path, input="Hello\n") == greedy("-p", "Hello", "-n", 256) + "\n"
    assert run(build / "operators") == "row 0: class 0, with probability 0.95\nrow 1: class 1, with probability 0.88\n"


def test_pkg_config_builds_strict_c99(prefix, greedy, path, tmp_path):
    folder = next(prefix.rglob("temper.pc")).parent
    flags = run("pkg-config", "--cflags", "--libs", "temper", env=os.environ | {"PKG_CONFIG_PATH": str(folder)})
    program = tmp_path / "generate"
    source = REPO / "examples" / "generate.c"
    run("cc", "-std=c99", *WARNINGS.split(), source, "-o", program, *shlex.split(flags), f"-Wl,-rpath,{folder.parent}")
    assert run(program, path, "Once") == greedy("--raw", "-p", "Once", "-n", 32) + "\n"


@pytest.mark.skipif(sys.platform != "linux", reason="reads ELF files")
def test_the_library_exports_the_api_and_holds_the_only_kernels(prefix):
    library = next(prefix.rglob("libtemper.so.1"))
    headers = "".join(header.read_text() for header in (prefix / "include" / "temper").glob("*.h"))
    declared = set(re.findall(r"^TEMPER_API [^(]*?(\w+)\(", headers, re.MULTILINE))
    exported = {line.split()[-1] for line in run("nm", "--dynamic", "--defined-only", library).splitlines()}
    assert exported == declared | {"temper_private_main"}
    assert (prefix / "bin" / "temper").stat().st_size < library.stat().st_size / 20


def test_the_files_of_a_wheel_need_no_build_folder(install, path):
    site = install("--component", "wheel")
    shutil.copytree(REPO / "python" / "temper", site / "temper", dirs_exist_ok=True)
    options = {"cwd": site, "env": os.environ | {"PYTHONPATH": ""}}
    assert run(sys.executable, "-m", "temper", "--version", **options).startswith("temper ")
    code = f"import temper; print(len(temper.Model({str(path)!r}).generate('x', max_tokens=1).read().tokens))"
    assert run(sys.executable, "-c", code, **options) == "1\n"
    if sys.platform == "linux":
        for file in (site / "temper" / "bin" / "temper", *site.glob("temper/_native*.so")):
            assert f"libtemper.so.1 => {site}" in run("ldd", file)


def test_missing_packages_are_named_together(tmp_path):
    absent = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("CLI11", "fmt")]
    command = ["cmake", "-S", REPO, "-B", tmp_path, "-G", "Ninja", *absent]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode != 0
    assert re.search(r"install (libcli11-dev libfmt-dev|cli11 fmt)\n", result.stderr)
