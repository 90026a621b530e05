#!/usr/bin/env python3
"""Cut a Hugging Face model down to its first layers and the start of its vocabulary.

The result says nothing sensible, but it has real weights, outliers included, and is small enough to carry to another
machine and to run in double precision. The tokenizer must be BPE, with ids in the order of its merges.
"""

import argparse
import json
import re
import shutil
import struct
from pathlib import Path
from typing import Any

VOCABULARY_TENSORS = ("model.embed_tokens.weight", "lm_head.weight")


def cut_weights(source: Path, target: Path, layers: int, vocabulary: int) -> None:
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    data = bytearray()
    with source.open("rb") as file:
        (header_bytes,) = struct.unpack("<Q", file.read(8))
        for name, entry in json.loads(file.read(header_bytes)).items():
            layer = re.match(r"model\.layers\.(\d+)\.", name)
            if name == "__metadata__" or (layer and int(layer[1]) >= layers):
                continue
            (start, end), shape = entry["data_offsets"], entry["shape"]
            size = end - start
            if name in VOCABULARY_TENSORS:
                size, shape = size // shape[0] * vocabulary, [vocabulary, *shape[1:]]
            header[name] = {"dtype": entry["dtype"], "shape": shape, "data_offsets": [len(data), len(data) + size]}
            file.seek(8 + header_bytes + start)
            data += file.read(size)
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    target.write_bytes(struct.pack("<Q", len(text)) + text + data)


def cut_tokenizer(source: Path, target: Path, vocabulary: int) -> None:
    tokenizer = json.loads(source.read_bytes())
    model = tokenizer["model"]
    kept = {token: index for token, index in model["vocab"].items() if index < vocabulary}

    def survives(merge: str | list[str]) -> bool:
        left, right = merge.split(" ") if isinstance(merge, str) else merge
        return left in kept and right in kept and left + right in kept

    model["vocab"], model["merges"] = kept, [merge for merge in model["merges"] if survives(merge)]
    tokenizer["added_tokens"] = [token for token in tokenizer["added_tokens"] if token["id"] < vocabulary]
    target.write_text(json.dumps(tokenizer))


def cut_model(source: Path, target: Path, layers: int = 2, vocabulary: int = 2048) -> None:
    """`target` must not exist. It appears only once it is whole."""
    config = json.loads((source / "config.json").read_bytes())
    if not (0 < layers <= config["num_hidden_layers"] and 0 < vocabulary <= config["vocab_size"]):
        raise ValueError(f"{source} has {config['num_hidden_layers']} layers and {config['vocab_size']} tokens")
    if target.exists():
        raise FileExistsError(f"{target} exists")
    partial = target.with_name(target.name + ".partial")
    partial.mkdir(parents=True, exist_ok=True)
    (partial / "config.json").write_text(json.dumps(config | {"num_hidden_layers": layers, "vocab_size": vocabulary}))
    cut_weights(source / "model.safetensors", partial / "model.safetensors", layers, vocabulary)
    cut_tokenizer(source / "tokenizer.json", partial / "tokenizer.json", vocabulary)
    shutil.copyfile(source / "tokenizer_config.json", partial / "tokenizer_config.json")
    partial.rename(target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="a folder that holds model.safetensors")
    parser.add_argument("target", type=Path, help="the folder to make")
    parser.add_argument("--layers", type=int, default=2)
    parser.add_argument("--vocabulary", type=int, default=2048)
    args = parser.parse_args()
    try:
        cut_model(args.source, args.target, args.layers, args.vocabulary)
    except (OSError, ValueError) as error:
        parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()
