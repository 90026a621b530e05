"""Reads #include lines. Conditions are ignored, so every platform's includes are seen."""

import functools
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

DIRECTIVE = re.compile(r'\s*#\s*include\b\s*(?:["<]([^">]+)[">])?')


@dataclass(frozen=True)
class Include:
    line: int
    name: str | None  # None when a macro names the file.


@functools.lru_cache(maxsize=4096)
def parse(source: bytes) -> list[Include]:
    lines = enumerate(source.decode(errors="replace").split("\n"), start=1)
    return [Include(number, match[1]) for number, line in lines if (match := DIRECTIVE.match(line))]


def resolve(name: str, includer: Path, folders: Sequence[Path]) -> Path | None:
    candidates = (folder / name for folder in (includer.parent, *folders))
    return next((Path(os.path.normpath(path)) for path in candidates if path.is_file()), None)


def closure(files: Iterable[Path], folders: Sequence[Path]) -> tuple[set[Path], bool]:
    """These files and all that they include from `folders`, and whether every include could be followed."""
    found = set(files)
    pending = list(found)
    complete = True
    while pending:
        file = pending.pop()
        for include in parse(file.read_bytes()):
            if include.name is None:
                complete = False
            elif (header := resolve(include.name, file, folders)) and header not in found:
                found.add(header)
                pending.append(header)
    return found, complete
