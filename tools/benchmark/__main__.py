"""Runs the whole-model benchmark on this machine's GPU, and writes docs/benchmarks.md from every card's figures."""

import argparse
import json
from pathlib import Path

from benchmark.measure import Figure, card_of, measure
from benchmark.page import chart, results_of, with_table
from benchmark.table import CARDS

ROOT = Path(__file__).resolve().parents[2]


def write(path: Path, text: str) -> None:
    partial = path.with_name(path.name + ".partial")
    partial.write_text(text, encoding="utf-8")
    partial.replace(path)


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmark", description=__doc__)
    parser.add_argument("--models", type=Path, help="a folder of SHAPE_MIX.gguf files; without it, nothing is timed")
    parser.add_argument("--synth", type=Path, help="a script that makes a missing model from SHAPE MIX PATH")
    parser.add_argument("--only", default="", metavar="TEXT", help="time only the rows whose names hold this")
    parser.add_argument("--temper", type=Path, default=ROOT / "build" / "temper")
    parser.add_argument("--docs", type=Path, default=ROOT / "docs")
    args = parser.parse_args()

    temper = args.temper.resolve()
    store, page = args.docs / "benchmarks.json", args.docs / "benchmarks.md"
    figures: dict[str, dict[str, Figure]] = {card: {} for card in CARDS} | json.loads(store.read_text())
    if args.models:
        card = card_of(temper)
        for key, figure in measure(temper, args.models, args.synth, args.only):
            figures[card][key] = figure
            write(store, json.dumps(figures, indent=1) + "\n")
    results = results_of(figures)
    write(page, with_table(page.read_text(encoding="utf-8"), results))
    write(args.docs / "benchmarks.svg", chart(results))


if __name__ == "__main__":
    main()
