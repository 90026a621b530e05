"""Compares src/backends/metal/api.h with Apple's metal-cpp: each selector, its class and signature, and each constant.

The host and the fake device could agree on a wrong name, and only this would tell. It needs the metal-cpp of macOS 26
or later, which Apple offers for download.
"""

import argparse
import re
import sys
from collections.abc import Iterator
from pathlib import Path

API = Path(__file__).resolve().parents[2] / "src" / "backends" / "metal" / "api.h"

OUR_MESSAGE = re.compile(r'X\(\w+, "(\w+)", "([\w:]+)",[\s\\]*([^(]+)\(([^)]*)\)\)')
OUR_CONSTANT = re.compile(r"constexpr (\w+) k(\w+) = (\d+);")
SELECTOR = re.compile(r'PRIVATE_DEF_SEL\((\w+),\s*"([\w:]+)"\)')
METHOD = re.compile(r"^_\w+_INLINE (.+?) ?\b(?:NS|MTL)::(\w+)(?:<[^>]*>)?::\w+\((.*)\)(?: const)?\n\{([^}]*)", re.M)
ENUM = re.compile(r"_(?:ENUM|OPTIONS)\((?:NS::)?(\w+), (\w+)\)\s*\{([^}]*)")

# Types that are passed alike.
ALIASES = {"Id": "pointer", "dispatch_data_t": "pointer", "uint64_t": "UInteger", "CFTimeInterval": "double"}


class Headers:
    def __init__(self, folder: Path) -> None:
        text = "\n".join(file.read_text() for part in ("Foundation", "Metal") for file in (folder / part).glob("*.hpp"))
        self.aliases = dict(ALIASES)
        self.constants: dict[str, tuple[str, int]] = {}
        for base, name, body in ENUM.findall(text):
            self.aliases[name] = base
            self.constants |= {key: (base, int(value)) for key, value in re.findall(r"(\w+) = (\d+)\b", body)}
        selectors = dict(SELECTOR.findall(text))
        self.signatures: dict[tuple[str, str], list[list[str]]] = {}
        for result, owner, parameters, body in METHOD.findall(text):
            if sent := re.search(r"sendMessage.*PRIVATE_SEL\((\w+)\)(.*)\);", body):
                declared = re.sub(r"void \(\^(\w+)\)\([^)]*\)", r"void* \1", parameters).split(",")
                types = {name: kind for kind, _, name in (each.strip().rpartition(" ") for each in declared)}
                arguments = [types.get(name.strip(), "unknown") for name in sent[2].split(",")[1:]]
                self.signatures.setdefault((owner, selectors[sent[1]]), []).append(self.kinds([result, *arguments]))

    def kinds(self, types: list[str]) -> list[str]:
        names = [re.sub(r"\b(const|class|NS::|MTL::|std::)\s*", "", each).strip() for each in types]
        return ["pointer" if "*" in name else self.aliases.get(name, name) for name in names if name]


def comparisons(api: str, headers: Headers) -> Iterator[tuple[str, object, list[object]]]:
    """A name, our version of it, and Apple's versions."""
    for owner, selector, result, arguments in OUR_MESSAGE.findall(api):
        theirs = headers.signatures.get((owner, selector), [])
        yield f"{owner} {selector}", headers.kinds([result, *arguments.split(",")]), list(theirs)
    for base, name, value in OUR_CONSTANT.findall(api):
        yield name, (base, int(value)), [headers.constants.get(name)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("metal_cpp", type=Path, help="the folder that holds Foundation/ and Metal/")
    api = API.read_text()
    compared = list(comparisons(api, Headers(parser.parse_args().metal_cpp)))
    wrong = [f"{name}: ours is {ours}; Apple has {theirs}" for name, ours, theirs in compared if ours not in theirs]
    if len(compared) != len(re.findall(r"^(?:  X\(|constexpr )", api, re.M)):
        wrong.append(f"some lines of {API.name} were not understood")
    print(*wrong, f"{len(compared)} compared, {len(wrong)} wrong", sep="\n")
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
