"""The emulator's front end refuses what Apple's compiler would."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

BIND = Path(__file__).resolve().parents[2] / "tools" / "metal-emu" / "bind.py"
OUT = "device float* out [[buffer(0)]]"

pytestmark = pytest.mark.skipif(not shutil.which("clang-22"), reason="the Metal emulator needs clang-22")


def bind(tmp_path, before="", parameters=OUT, body=""):
    file = tmp_path / "planted.metal"
    file.write_text(
        f'#include <metal_stdlib>\n#line 1 "planted.metal"\nusing namespace metal;\n{before}\n'
        f"kernel void planted({parameters}) {{\n{body}\nout[0] = 1;\n}}\n"
    )
    command = [sys.executable, "-B", BIND, file, tmp_path / "out", "--clang", "clang-22"]
    return subprocess.run(command, capture_output=True, text=True)


def test_sound_code_passes(tmp_path):
    before = "struct S { float v; float f() const device { return v; } float g() const { return v; } };"
    body = "S s = *(device S*)out; thread S& r = s; out[1] = ((device S*)out)->f() + r.g() + float2(1, 2).y;"
    result = bind(tmp_path, before=before, body=body)
    assert result.returncode == 0, result.stderr
    assert "emu_planted_planted" in (tmp_path / "out.table.cpp").read_text()


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"before": "float f(float* p) { return *p; }"}, "planted.metal:2: error: Metal does not allow a pointer"),
        ({"body": "float& r = out[1]; r = 0;"}, "planted.metal:4: error: Metal does not allow a pointer or reference"),
        ({"body": "*(float*)out = 0;"}, "no address space"),
        ({"before": "template <class T> T f(T* p) { return *p; }", "body": "f<float>(out);"}, "no address space"),
        ({"before": "struct S { int f() const { return 0; } };", "body": "((device S*)out)->f();"}, "a method"),
        ({"body": "threadgroup float* p = out;"}, "cannot initialize"),
        ({"before": "int counter;"}, "outside the constant address space"),
        ({"before": "void f() { threadgroup float t[4]; t[0] = 0; }"}, "local address space"),
        ({"body": "auto f = [] { return 1; }; f();"}, "a lambda"),
        ({"body": "goto end; end:"}, "goto"),
        ({"before": "int f(int n) { return n > 0 ? f(n - 1) : 0; }"}, "recursion"),
        ({"before": "struct A {}; struct B : A {};"}, "a derived class"),
        ({"body": "long long n = 1; out[n] = 0;"}, "long long"),
        ({"body": "double d = 1; out[1] = d;"}, "double"),
        ({"body": "if constexpr (true) out[1] = 0;"}, "C++17"),
        ({"body": "out[1] = float4(1, 2, 3).x;"}, "wrong number of components"),
        ({"body": "out[1] = min(1, 2U);"}, "no matching function"),
        ({"body": "int fragment = 0; out[1] = fragment;"}, "poisoned"),
        ({"before": "[[fast]] void f() {}"}, "unknown attribute"),
        ({"parameters": f"{OUT}, uint i [[thread_in_grid]]"}, "no attribute [[thread_in_grid]]"),
        ({"parameters": f"{OUT}, device int* b [[buffer(0)]]"}, "used twice"),
        ({"parameters": "float* out [[buffer(0)]]"}, "neither the device nor the constant"),
        (
            {"parameters": f"{OUT}, uint2 a [[thread_position_in_grid]], uint b [[threads_per_threadgroup]]"},
            "mixed dimension",
        ),
    ],
)
def test_a_planted_fault_is_refused(tmp_path, fault, cause):
    result = bind(tmp_path, **fault)
    assert result.returncode == 1
    assert cause in result.stderr
    assert not (tmp_path / "out.kernels.cpp").exists()
