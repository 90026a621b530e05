#!/usr/bin/env bash
# Compiles the Metal back end and the layers below it for arm64 macOS, and links them with no symbol left undefined.
# It runs on Linux, with clang-22 and lld-22, after a --dev build.
#
# ZIG_LIB is the lib folder of Zig 0.14, which carries macOS's C headers and libSystem's stub. LIBCXX is a prefix with
# include/c++/v1 and lib/libc++.dylib for arm64 macOS, such as conda-forge's libcxx 16 for osx-arm64.
set -euo pipefail

if [ $# -ne 3 ]; then
  echo "usage: link_macos.sh ZIG_LIB LIBCXX OUT_FOLDER" >&2
  exit 2
fi
zig=$1 libcxx=$2 out=$3
root=$(cd -- "$(dirname -- "$0")/../.." && pwd)
mkdir -p "$out/include"
ln -sfn /usr/include/fmt "$out/include/fmt"

# stub FILE INSTALL_NAME SYMBOLS
stub() {
  printf '%s\n' '--- !tapi-tbd' 'tbd-version: 4' 'targets: [arm64-macos]' "install-name: $2" 'exports:' \
    '  - targets: [arm64-macos]' "    symbols: [$3]" '...' >"$out/$1"
}
stub libobjc.tbd /usr/lib/libobjc.A.dylib '_objc_msgSend, _objc_lookUpClass, _sel_registerName'
stub Metal.tbd /System/Library/Frameworks/Metal.framework/Versions/A/Metal _MTLCreateSystemDefaultDevice

cat >"$out/main.cpp" <<'END'
#include "dispatch/devices.h"
int main() { return temper::open_device("metal")->measure_limits().flops_per_second > 0 ? 0 : 1; }
END

CCACHE=$(command -v ccache || true)
objects=()
while read -r source; do
  objects+=("$out/${#objects[@]}.o")
  ${CCACHE:+"$CCACHE"} clang++-22 -target arm64-apple-macos13 -std=c++20 -Wall -Wextra -Wshadow -Wno-missing-field-initializers \
    -Wno-missing-designated-field-initializers -nostdinc++ -nostdlibinc -isystem "$libcxx/include/c++/v1" \
    -idirafter "$zig/libc/include/any-macos-any" -isystem "$out/include" -DFMT_HEADER_ONLY -I "$root/src" \
    -include stddef.h -c "$source" -o "${objects[-1]}"
done < <(find "$root"/src/{backends/metal,core,quant,ops,dispatch} "$root/build/src/backends/metal/library_code.cpp" \
  "$root/build/src/dispatch/built_in_tables.cpp" "$out/main.cpp" -name '*.cpp')

ld64.lld-22 -arch arm64 -platform_version macos 13.0 13.0 -o "$out/metal-host" "${objects[@]}" \
  "$libcxx/lib/libc++.dylib" "$zig/libc/darwin/libSystem.tbd" "$out/libobjc.tbd" "$out/Metal.tbd"
echo "linked $out/metal-host from ${#objects[@]} files"
