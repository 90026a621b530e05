"""No two files define a type of one name in one namespace. The linker would merge their inline functions in silence.

It reads formatted code, in which only namespaces and their members start in the first column.
"""

import re
from collections.abc import Container, Iterable, Iterator
from pathlib import Path

OPENS = re.compile(r"(?:inline )?namespace (?:([\w: ]+) )?\{(?!.*\})")
CLOSES = re.compile(r"\}\s*// namespace")
DEFINES = re.compile(
    r"(?:struct|class|union|enum(?: class)?) (?:alignas\(\w+\) )?(\w+)(?: final)? (?:\{|:[^;]*(?:\{|$))"
)


def defined_in(source: str) -> Iterator[tuple[str, int]]:
    """The full name and line of each type that another file could define too."""
    namespaces: list[str | None] = []
    for number, line in enumerate(source.split("\n"), start=1):
        if opened := OPENS.match(line):
            namespaces.append(opened[1])
        elif CLOSES.match(line) and namespaces:
            namespaces.pop()
        elif (defined := DEFINES.match(line)) and None not in namespaces:
            yield "::".join(filter(None, [*namespaces, defined[1]])), number


def violations(root: Path, files: Iterable[Path], chosen: Container[Path]) -> Iterator[str]:
    """The clashes among `files` that one of `chosen` has a part in."""
    first: dict[str, tuple[Path, str]] = {}
    for file in files:
        for name, line in defined_in(file.read_text(errors="replace")):
            place = f"{file.relative_to(root)}:{line}"
            other, other_place = first.setdefault(name, (file, place))
            if other != file and (file in chosen or other in chosen):
                yield f"{place}: {name} is also defined at {other_place}"
