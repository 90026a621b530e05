"""The lint checks can fail: each test plants a fault in a small tree."""

import json
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from lint import layers, type_names
from lint.tidy import Tidy


def write(root, name, text=""):
    path = root / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.mark.parametrize(
    ("file", "line", "header", "fault"),
    [
        ("src/core/a.h", '#include "ops/b.h"', "src/ops/b.h", "above"),
        ("src/core/a.h", "  #  include <ops/b.h>", "src/ops/b.h", "above"),
        ("src/core/a.h", '#include "../ops/b.h"', "src/ops/b.h", "above"),
        ("include/temper/a.h", '#include "core/b.h"', "src/core/b.h", "above"),
        ("src/cli/a.cpp", '#include "tests/b.h"', "tests/b.h", "above"),
        ("src/backends/cuda/k/a.cu", '#include "backends/cpu/b.h"', "src/backends/cpu/b.h", "another back end"),
        ("src/misc/a.h", "", "src/core/b.h", "no layer"),
        ("src/ops/a.h", '#include "core/b.h"', "src/core/b.h", None),
        ("src/core/a.h", '// #include "ops/b.h"', "src/ops/b.h", None),
        ("src/text/a.h", '#include "files/b.h"', "src/files/b.h", None),
        ("src/files/a.h", '#include "text/b.h"', "src/text/b.h", None),
        ("src/backends/cpu/k/a.h", '#include "backends/cpu/b.h"', "src/backends/cpu/b.h", None),
        ("tests/core/a.cpp", '#include "engine/b.h"', "src/engine/b.h", None),
    ],
)
def test_include_direction(tmp_path, file, line, header, fault):
    write(tmp_path, header)
    found = list(layers.violations(tmp_path, [write(tmp_path, file, f"#include <vector>\n{line}\n")]))
    if fault:
        assert len(found) == 1 and found[0].startswith(file) and fault in found[0]
    else:
        assert found == []


@pytest.mark.parametrize(
    ("namespace", "text", "clashes"),
    [
        ("a", "struct Tile {\n};", True),
        ("a", "template <int N>\nclass alignas(16) Tile final : public Base {\n};", True),
        ("a", "enum class Tile : uint8_t { Wide };", True),
        ("a", "namespace {\n}  // namespace\nstruct Tile {};", True),
        ("a::b", "struct Tile {};", False),
        ("a", "namespace {\nstruct Tile {};\n}  // namespace", False),
        ("a", "struct Tile;\nenum class Tile : int;", False),
        ("a", "template <>\nstruct Tile<2> {};", False),
        ("a", "struct Outer {\n  struct Tile {};\n};", False),
    ],
)
def test_type_names(tmp_path, namespace, text, clashes):
    first = write(tmp_path, "first.h", "namespace a {\nstruct Tile {};\n}  // namespace a\n")
    second = write(tmp_path, "second.cu", f"namespace {namespace} {{\n{text}\n}}  // namespace {namespace}\n")
    found = list(type_names.violations(tmp_path, [first, second], {first}))
    assert [line.partition(" ")[2] for line in found] == ["a::Tile is also defined at first.h:2"] * clashes


CONFIG = "Checks: -*,modernize-use-nullptr\nWarningsAsErrors: '*'\nHeaderFilterRegex: '.*'\n"


def checkout(root):
    write(root, ".clang-tidy", CONFIG)
    write(root, "src/inner.h", "#ifdef FAULT\nint* fault = 0;\n#endif\n")
    write(root, "src/outer.h", '#include "inner.h"\n')
    write(root, "src/core/a.cpp", '#include "outer.h"\nint answer() { return 42; }\n')
    return root


@pytest.fixture
def tidy(tmp_path, capsys):
    """Returns whether the files are clean, and what was printed."""
    program = shutil.which("clang-tidy-22") or shutil.which("clang-tidy", path=Path(sys.executable).parent)
    if not program:
        pytest.skip("clang-tidy is not installed: scripts/lint installs it")

    def run(root, *flags, files=("src/core/a.cpp",)):
        source = str(root / "src/core/a.cpp")
        command = shlex.join(["c++", f"-I{root}/src", *flags, "-o", "a.o", "-c", source])
        entries = [{"directory": str(root / "build"), "file": source, "command": command}]
        database = write(root, "build/compile_commands.json", json.dumps(entries))
        clean = Tidy(program, root, tmp_path / "cache").run(database, [root / file for file in files], jobs=1)
        return clean, capsys.readouterr().out

    return run


def test_checkouts_share_results(tmp_path, tidy):
    assert tidy(checkout(tmp_path / "one")) == (True, "clang-tidy: 1 to check, 0 cached, 0 not in this build\n")
    assert tidy(checkout(tmp_path / "t w o"), files=["src/core/a.cpp", "src/other.cpp"]) == (
        True,
        "clang-tidy: 0 to check, 1 cached, 1 not in this build\n",
    )


@pytest.mark.parametrize(
    ("file", "text", "flags"),
    [
        ("src/core/a.cpp", "int* fault = 0;\n", []),
        ("src/inner.h", "int* fault = 0;\n", []),
        (".clang-tidy", CONFIG.replace("modernize-use-nullptr", "readability-magic-numbers"), []),
        ("unrelated", "", ["-DFAULT"]),
    ],
    ids=["source", "header", "config", "flags"],
)
def test_cache_hides_no_fault(tmp_path, tidy, file, text, flags):
    root = checkout(tmp_path / "repo")
    assert tidy(root)[0]
    write(root, file, text)
    for _ in range(2):
        clean, output = tidy(root, *flags)
        assert not clean and "-warnings-as-errors" in output


def test_header_named_by_a_macro_is_never_cached(tmp_path, tidy):
    root = checkout(tmp_path / "repo")
    write(root, "src/outer.h", '#define INNER "inner.h"\n#include INNER\n')
    assert tidy(root)[0]
    write(root, "src/inner.h", "int* fault = 0;\n")
    assert not tidy(root)[0]


def test_header_is_checked_through_a_file_that_reads_it(tmp_path, tidy):
    clean, output = tidy(checkout(tmp_path / "repo"), "-DFAULT", files=["src/inner.h"])
    assert not clean and "inner.h:2" in output
