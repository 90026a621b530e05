"""Includes point down the list of layers: never up, and never between back ends."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from lint import includes

BACKENDS = ("src/backends/cpu", "src/backends/cuda", "src/backends/metal")

# From the bottom to the top. Layers on one level may include each other, unless they are back ends.
LEVELS = (
    ("include/temper",),  # Installed, so it may include nothing else.
    ("src/core",),
    ("src/quant",),
    ("src/ops",),
    ("src/dispatch",),
    BACKENDS,
    ("src/tuner",),
    ("src/files", "src/text"),
    ("src/models",),
    ("src/engine",),
    ("src/api",),
    ("src/cli", "src/server", "python"),
    ("examples", "tests", "tools"),
)
HEIGHT = {layer: height for height, level in enumerate(LEVELS) for layer in level}


def layer_of(root: Path, file: Path) -> str | None:
    return next((layer for layer in HEIGHT if file.is_relative_to(root / layer)), None)


def violations(root: Path, files: Iterable[Path]) -> Iterator[str]:
    folders = [root / "src", root / "include", root]
    for file in files:
        name = file.relative_to(root)
        layer = layer_of(root, file)
        if layer is None:
            if name.parts[0] in ("src", "include"):
                yield f"{name}: belongs to no layer; the list is in tools/lint/layers.py"
            continue
        for include in includes.parse(file.read_bytes()):
            header = includes.resolve(include.name, file, folders) if include.name else None
            target = layer_of(root, header) if header else None
            if target is None or target == layer:
                continue
            if HEIGHT[target] > HEIGHT[layer]:
                yield f"{name}:{include.line}: {layer} includes {include.name} from {target}, a layer above it"
            elif layer in BACKENDS and target in BACKENDS:
                yield f"{name}:{include.line}: {layer} includes {include.name} from {target}, another back end"
