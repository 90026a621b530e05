"""Measures how loading, tokenizing and rendering grow with their input: CPU time and peak memory, at 1x and at 10x.

    python3 tools/scaling.py --tokenizer model.gguf --template chat.jinja

Files to load are made up. Texts go through each --tokenizer, and conversations through each --template.
"""

import argparse
import itertools
import json
import random
import string
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

Arguments = list[str | Path]
Case = Callable[[Path, int], Arguments]  # Writes its input, at a scale, into a folder.
Value = str | int | list[str]

# A child starts with its parent's peak memory, so the parent must be small.
METER = """
import os, sys
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
_, status, used = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet), 0)
print(used.ru_utime + used.ru_stime, used.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
sys.exit(status != 0)
"""
PROSE = "The quick brown fox, naïve as ever, didn't jump 12,345 times. Быстрая лиса. 敏捷的狐狸跳了。🦊\n"
CODE = "    for (int i = 0; i < n; ++i) {\n\t\tsum += x[i] * 0.5f;  // total\n    }\n\n"


def write(path: Path, contents: object) -> Path:
    text = contents if isinstance(contents, str | bytes) else json.dumps(contents)
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return path


def counted(text: str) -> bytes:
    return struct.pack("<Q", len(text.encode())) + text.encode()


def typed(value: Value) -> bytes:
    if isinstance(value, list):
        return struct.pack("<IIQ", 9, 8, len(value)) + b"".join(map(counted, value))
    return struct.pack("<I", 8) + counted(value) if isinstance(value, str) else struct.pack("<II", 4, value)


def gguf(path: Path, keys: Mapping[str, Value], tensors: Sequence[str] = ()) -> Path:
    parts = [b"GGUF", struct.pack("<IQQ", 3, len(tensors), len(keys))]
    parts += [counted(key) + typed(value) for key, value in keys.items()]
    parts += [counted(name) + struct.pack("<IQIQ", 1, 8, 0, 32 * i) for i, name in enumerate(tensors)]
    return write(path, b"".join(parts) + bytes(32 * len(tensors) + 32))


def gguf_tensors(folder: Path, scale: int) -> Arguments:
    return ["inspect", gguf(folder / "m.gguf", {}, [f"blk.{i}.attn_q.weight" for i in range(20_000 * scale)])]


def gguf_keys(folder: Path, scale: int) -> Arguments:
    return ["inspect", gguf(folder / "m.gguf", {f"general.key.{i}": i for i in range(6_000 * scale)})]


def safetensors(folder: Path, scale: int) -> Arguments:
    names = (f"model.layers.{i // 100}.mlp.experts.{i % 100}.up_proj.weight" for i in range(20_000 * scale))
    header = {n: {"dtype": "F16", "shape": [1, 1], "data_offsets": [2 * i, 2 * i + 2]} for i, n in enumerate(names)}
    text = json.dumps(header).encode()
    write(folder / "model.safetensors", struct.pack("<Q", len(text)) + text + bytes(2 * len(header)))
    sizes = "vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads max_position_embeddings"
    write(
        folder / "config.json", {"model_type": "llama", "tie_word_embeddings": True} | dict.fromkeys(sizes.split(), 2)
    )
    return ["inspect", folder]


def vocabulary(as_json: bool, folder: Path, scale: int) -> Arguments:
    spellings = (map("".join, itertools.product(string.ascii_lowercase, repeat=n)) for n in itertools.count(1))
    tokens = list(itertools.islice(itertools.chain.from_iterable(spellings), 150_000 * scale))
    merges = [f"{token[:-1]} {token[-1]}" for token in tokens if len(token) > 1]
    if as_json:
        model = {"type": "BPE", "vocab": {token: i for i, token in enumerate(tokens)}, "merges": merges}
        path = write(folder / "tokenizer.json", {"pre_tokenizer": {"type": "ByteLevel"}, "model": model}).parent
    else:
        keys: dict[str, Value] = {"model": "gpt2", "pre": "gpt-2", "tokens": tokens, "merges": merges}
        path = gguf(folder / "m.gguf", {f"tokenizer.ggml.{key}": value for key, value in keys.items()})
    return ["tokenize", "-m", path, "-f", write(folder / "text", "hello")]


def text(tokenizer: Path, unit: bytes, folder: Path, scale: int) -> Arguments:
    return ["tokenize", "-m", tokenizer, "-f", write(folder / "text", unit * (1_000_000 * scale // len(unit)))]


def chat(template: Path, grown: str, folder: Path, scale: int) -> Arguments:
    usual = {"turns": 1, "length": 8, "tools": 0}
    size = usual | {grown: {"turns": 500, "length": 8_000, "tools": 500}[grown] * scale}
    roles = ["user", "assistant"] * size["turns"] + ["user"]
    parameters = {"properties": {name: {"type": "string", "description": PROSE} for name in "abcde"}}
    functions = [{"name": f"f{i}", "description": PROSE, "parameters": parameters} for i in range(size["tools"])]
    request = {
        "messages": [{"role": role, "content": PROSE * size["length"]} for role in roles],
        "tools": [{"type": "function", "function": function} for function in functions],
    }
    return ["template", "--chat-template-file", template, "-f", write(folder / "request.json", request)]


def cases(tokenizers: Sequence[Path], templates: Sequence[Path]) -> Iterator[tuple[str, Case]]:
    yield "GGUF, 20,000 tensors", gguf_tensors
    yield "GGUF, 6,000 keys", gguf_keys
    yield "Safetensors, 20,000 tensors", safetensors
    yield "GGUF, 150,000 tokens and merges", partial(vocabulary, False)
    yield "`tokenizer.json`, 150,000 tokens and merges", partial(vocabulary, True)
    units = {"prose": PROSE, "code": CODE, "one letter": "a", "spaces": " ", "line ends": "\n", "accents": "\u0301"}
    for tokenizer in tokenizers:
        for name, unit in units.items():
            yield f"{tokenizer.stem}, 1 MB of {name}", partial(text, tokenizer, unit.encode())
        yield f"{tokenizer.stem}, 1 MB of random bytes", partial(text, tokenizer, random.Random(0).randbytes(100_000))
    for template in templates:
        for name, grown in [("1,001 messages", "turns"), ("3 messages of 1 MB", "length"), ("500 tools", "tools")]:
            yield f"{template.stem}, {name}", partial(chat, template, grown)


def measure(temper: Path, case: Case, scale: int, runs: int) -> tuple[float, float]:
    """The least CPU seconds of the runs, and their MB."""
    with tempfile.TemporaryDirectory() as folder:
        command: Arguments = [sys.executable, "-S", "-c", METER, temper, *case(Path(folder), scale)]
        seconds, size = min(tuple(map(float, subprocess.check_output(command).split())) for _ in range(runs))
    return seconds, size / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--temper", type=Path, default=Path(__file__).resolve().parents[1] / "build" / "temper")
    parser.add_argument("--tokenizer", type=Path, action="append", default=[], help="a GGUF file or a model's folder")
    parser.add_argument("--template", type=Path, action="append", default=[], help="a Jinja chat template")
    parser.add_argument("--filter", default="", help="only the rows that hold this text")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()

    print("| Input at 1x | Seconds | At 10x | MB | At 10x |\n|---|--:|--:|--:|--:|")
    for name, case in cases(args.tokenizer, args.template):
        if args.filter in name:
            small, large = (measure(args.temper, case, scale, args.runs) for scale in (1, 10))
            print(f"| {name} | {small[0]:.3f} | {large[0]:.3f} | {small[1]:.0f} | {large[1]:.0f} |", flush=True)


if __name__ == "__main__":
    main()
