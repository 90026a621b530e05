"""Runs clang-tidy over a build's translation units, and remembers which were clean."""

import hashlib
import json
import shlex
import subprocess
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from lint import includes

# The flags may be GCC's, and .clang-tidy decides what is an error.
EXTRA_FLAGS = ("-Wno-error", "-Wno-unknown-warning-option", "-Wno-ignored-optimization-argument", "-Qunused-arguments")


@dataclass(frozen=True)
class Unit:
    file: Path
    directory: Path
    flags: tuple[str, ...]
    inputs: frozenset[Path]  # The file, and the project's headers that it reads.
    cacheable: bool  # Whether `inputs` is known to be complete.


def flag_paths(flags: Sequence[str], names: Collection[str], directory: Path) -> Iterator[Path]:
    """The paths given to these flags, as `-Ipath` or `-I path`."""
    for index, flag in enumerate(flags):
        for name in names:
            if flag.startswith(name):
                yield (directory / (flag.removeprefix(name) or flags[index + 1])).resolve()


def read_units(root: Path, database: Path) -> Iterator[Unit]:
    for entry in json.loads(database.read_text()):
        directory = Path(entry["directory"])
        file = (directory / entry["file"]).resolve()
        if file.suffix != ".cpp" or not file.is_file():
            continue
        flags = shlex.split(entry["command"])[1:]
        for name in ("-o", "-c"):
            del flags[flags.index(name) : flags.index(name) + 2]
        folders = [path for path in flag_paths(flags, ("-I", "-isystem"), directory) if path.is_relative_to(root)]
        forced = [path for path in flag_paths(flags, ("-include",), directory) if path.is_file()]
        inputs, complete = includes.closure([file, *forced], folders)
        yield Unit(file, directory, (*flags, *EXTRA_FLAGS), frozenset(inputs), complete)


def select(units: Sequence[Unit], files: Collection[Path]) -> list[Unit]:
    """The units of these source files, and one more for each of these headers that none of them reads."""
    chosen = [unit for unit in units if unit.file in files]
    for file in files:
        readers = [unit for unit in units if file in unit.inputs]
        if readers and not any(file in unit.inputs for unit in chosen):
            chosen.append(min(readers, key=lambda unit: len(unit.inputs)))
    return chosen


class Tidy:
    """A clean result is an empty file in `cache`, named for all that it depends on but the system's headers. Paths
    count from the root, so checkouts share results."""

    def __init__(self, program: str, root: Path, cache: Path) -> None:
        self.program = program
        self.root = root
        self.cache = cache
        about = subprocess.run([program, "--version"], capture_output=True, text=True, check=True).stdout
        self.version = [line for line in about.splitlines() if "version" in line]

    def record(self, unit: Unit) -> Path:
        configs = [folder / ".clang-tidy" for folder in unit.file.parents if folder.is_relative_to(self.root)]
        files = sorted(unit.inputs.union(filter(Path.is_file, configs)))
        contents = [f"{file} {hashlib.sha256(file.read_bytes()).hexdigest()}" for file in files]
        key = "\0".join([*self.version, str(unit.file), *unit.flags, *contents]).replace(f"{self.root}/", "")
        return self.cache / hashlib.sha256(key.encode()).hexdigest()

    def check(self, unit: Unit) -> bool:
        record = self.record(unit)
        command = [self.program, "--quiet", str(unit.file), "--", *unit.flags]
        result = subprocess.run(command, cwd=unit.directory, capture_output=True, text=True, errors="replace")
        if result.returncode != 0:
            print(result.stdout or result.stderr, flush=True)
            return False
        if unit.cacheable and record == self.record(unit):  # Not if it was edited meanwhile.
            self.cache.mkdir(parents=True, exist_ok=True)
            record.touch()
        return True

    def run(self, database: Path, files: Collection[Path], jobs: int) -> bool:
        units = select(list(read_units(self.root, database)), files)
        skipped = {file for file in files if file.suffix == ".cpp"} - {unit.file for unit in units}
        stale = [unit for unit in units if not self.record(unit).exists()]
        print(
            f"clang-tidy: {len(stale)} to check, {len(units) - len(stale)} cached, {len(skipped)} not in this build",
            flush=True,
        )
        with ThreadPoolExecutor(jobs) as pool:
            results = list(pool.map(self.check, stale))
        return all(results)
