"""Checks a flattened .metal file, and writes the two sources through which the emulator runs it.

OUT.kernels.cpp is the file with an entry point for each kernel, for clang to compile as C++ for OpenCL.
OUT.table.cpp describes those entry points to the fake device, in plain C++.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

import language_rules
from signatures import Kernel, ShaderError, read_constants, read_kernels, without_attributes

HERE = Path(__file__).resolve().parent


def kernels_source(library: str, source: str, kernels: list[Kernel]) -> str:
    entries = "".join(
        f'extern "C" void emu_{library}_{kernel.name}() {{ {kernel.name}({", ".join(kernel.arguments)}); }}\n'
        for kernel in kernels
    )
    return f"""#include <metal_stdlib>
namespace checked_{library} {{
{without_attributes(source, library).replace("#include <metal_stdlib>", "")}
}}
#line 1 "entry points"
using namespace checked_{library};
{entries}"""


def table_source(library: str, source: bytes, kernels: list[Kernel], constants: list[str]) -> str:
    fingerprint = 0
    for byte in source:
        fingerprint = (fingerprint * 1099511628211 + byte) % 2**64
    declarations = [f"void emu_{library}_{kernel.name}();" for kernel in kernels]
    declarations += [f"int emu_{library}_{name};" for name in constants]
    rows = [
        f'{{"{kernel.name}", emu_{library}_{kernel.name}, {kernel.device_buffers}U, {kernel.constant_buffers}U, '
        f"{str(kernel.has_threadgroup_memory).lower()}}}"
        for kernel in kernels
    ]
    return f"""#include "metal-emu/library.h"
extern "C" {{ {" ".join(declarations)} }}
static const temper::emu::LibraryRegistration kRegistration({{
    {fingerprint}U, {{{", ".join(rows)}}}, {{{", ".join(f"&emu_{library}_{name}" for name in constants)}}}}});
"""


def check_language(clang: str, library: str, text: str) -> None:
    flags = [f"@{HERE / 'language.flags'}", "-isystem", str(HERE / "include"), "-fsyntax-only"]
    dump = ["-Xclang", "-ast-dump", "-Xclang", f"-ast-dump-filter=checked_{library}"]
    result = subprocess.run([clang, "-x", "c++", *flags, *dump, "-"], input=text, capture_output=True, text=True)
    if result.returncode != 0:
        raise ShaderError(result.stderr)
    if found := language_rules.faults(result.stdout):
        raise ShaderError("\n".join(found))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--clang", required=True)
    args = parser.parse_args()
    library = re.sub(r"\W", "_", args.file.stem)
    source = args.file.read_text()
    try:
        kernels = read_kernels(source)
        text = kernels_source(library, source, kernels)
        table = table_source(library, args.file.read_bytes(), kernels, read_constants(source))
        check_language(args.clang, library, text)
    except ShaderError as error:
        print(f"{args.file.name}: {error}", file=sys.stderr)
        return 1
    Path(f"{args.out}.kernels.cpp").write_text(text)
    Path(f"{args.out}.table.cpp").write_text(table)
    return 0


if __name__ == "__main__":
    sys.exit(main())
