"""Times the table's rows with `temper bench`."""

import itertools
import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmark.table import CARDS, ROWS, Model, Task

REPETITIONS = 3
Figure = dict[str, float]


def card_of(temper: Path) -> str:
    devices = subprocess.run([temper, "devices"], check=True, capture_output=True, text=True).stdout
    for card in CARDS:
        if card in devices:
            return card
    sys.exit(f"error: llama.cpp's figures are for these cards only: {', '.join(CARDS)}")


def model_file(model: Model, folder: Path, synth: Path | None) -> Path:
    path = folder / f"{model.shape}_{model.mix}.gguf"
    if not path.exists():
        if synth is None:
            sys.exit(f"error: there is no {path}, and no --synth to make it")
        partial = path.with_suffix(".partial")
        subprocess.run([sys.executable, synth, model.shape, model.mix, partial], check=True)
        partial.rename(path)
    return path


def time_tasks(temper: Path, model: Path, tasks: list[Task]) -> list[Figure]:
    """In one run, so the tasks must share their depth and cache."""

    def each(field: str) -> str:
        return ",".join(map(str, sorted({getattr(task, field) for task in tasks})))

    flags = ["-p", each("prompt"), "-n", each("generated"), "-d", each("depth"), "-npl", each("sequences")]
    flags += ["-ctk", each("cache"), "-ctv", each("cache"), "-r", str(REPETITIONS), "-o", "json"]
    output = subprocess.run([temper, "bench", "-m", model, *flags], check=True, stdout=subprocess.PIPE).stdout
    by_sizes = {(row["n_prompt"], row["n_gen"], row["n_parallel"]): row for row in json.loads(output)}
    rows = [by_sizes[task.prompt, task.generated, task.sequences] for task in tasks]
    return [{name: round(row[name], 4) for name in ("avg_ts", "stddev_ts", "limit_share")} for row in rows]


def measure(temper: Path, folder: Path, synth: Path | None, only: str) -> Iterator[tuple[str, Figure]]:
    wanted = (row for row in ROWS if only in row.key)
    for (model, _, _), run in itertools.groupby(wanted, lambda row: (row.model, row.task.depth, row.task.cache)):
        rows = list(run)
        figures = time_tasks(temper, model_file(model, folder, synth), [row.task for row in rows])
        yield from zip((row.key for row in rows), figures, strict=True)
