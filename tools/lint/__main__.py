"""Checks format, static analysis, types, include direction and the names of C++ types."""

import argparse
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from lint import layers, type_names
from lint.tidy import Tidy

ROOT = Path(__file__).resolve().parents[2]
FOLDERS = (".ci", "examples", "include", "python", "scripts", "src", "tests", "tools")
C_FAMILY = (".h", ".hpp", ".c", ".cpp", ".mm", ".cu", ".cuh", ".metal")


def files_under(folders: Iterable[Path]) -> list[Path]:
    files = (file for folder in folders for file in folder.rglob("*"))
    return sorted(file for file in files if file.is_file() and "__pycache__" not in file.parts)


def is_shell(file: Path) -> bool:
    return file.suffix == ".sh" or (not file.suffix and file.read_bytes().startswith(b"#!/usr/bin/env bash"))


def passes(command: Sequence[str], files: Sequence[Path]) -> bool:
    try:
        return not files or subprocess.run([*command, *files], cwd=ROOT).returncode == 0
    except FileNotFoundError:
        print(f"{command[0]} is not installed")
        return False


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/lint", description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, metavar="FILE", help="files or folders; by default, all")
    parser.add_argument("--clang-format", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--clang-tidy", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--cache", required=True, type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--jobs", required=True, type=int, help="how many files clang-tidy checks at once")
    args = parser.parse_args()
    for path in args.paths:
        if not path.exists() or not path.resolve().is_relative_to(ROOT):
            parser.error(f"{path} is not in the repository")

    files = files_under(ROOT / folder for folder in FOLDERS)
    linked = [file for file in files if file.suffix in C_FAMILY and file.suffix != ".metal"]
    if args.paths:
        given = [path.resolve() for path in args.paths]
        files = [file for file in files if any(file.is_relative_to(path) for path in given)]
    sources = [file for file in files if file.suffix in C_FAMILY]
    python = [file for file in files if file.suffix in (".py", ".pyi")]
    typed = [file for file in python if not file.is_relative_to(ROOT / "tests")]

    violations = list(layers.violations(ROOT, sources))
    clashes = list(type_names.violations(ROOT, linked, set(sources)))
    for violation in violations + clashes:
        print(violation, flush=True)
    module = [sys.executable, "-m"]
    results = {
        "layers": not violations,
        "type names": not clashes,
        "clang-format": passes([args.clang_format, "--dry-run", "--Werror"], sources),
        "ruff check": passes([*module, "ruff", "check", "--quiet"], python),
        "ruff format": passes([*module, "ruff", "format", "--check", "--quiet"], python),
        "mypy": passes([*module, "mypy", "--no-error-summary"], typed),
        "shellcheck": passes(["shellcheck", "--external-sources"], list(filter(is_shell, files))),
        "clang-tidy": Tidy(args.clang_tidy, ROOT, args.cache).run(
            ROOT / "build" / "compile_commands.json", sources, args.jobs
        ),
    }
    failed = [name for name, passed in results.items() if not passed]
    print(f"lint: {', '.join(failed)} failed" if failed else f"lint: {len(files)} files are clean")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
