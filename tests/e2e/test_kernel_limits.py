"""Sizes and values at which kernels are known to break. Most of these cases are too large for `check --quick`."""

import re

import pytest

pytestmark = pytest.mark.every_backend

# The operator, and a filter for its cases. Every cache starts as NaN.
CASES = {
    "all-keys-masked": ("attention", "mask dim=64/64"),
    "all-scores-masked": ("softmax", "hostile"),
    "attention-scores-near-minus-1e5": ("attention", "low-scores"),
    "softmax-scores-near-minus-1e5": ("softmax", "low-scores"),
    "65536-equal-keys": ("attention", "equal-scores dim=64/64"),
    "f16-softmax-of-zeros": ("softmax", "zeros"),
    "f16-sums-of-ones": ("reduce", "F16 ones"),
    "2048-tokens-of-128-heads": ("attention", "heads=128/8 batch=2048/2048"),
    "8192-tokens-of-8-experts": ("experts_down", "prompt rows=8192"),
    "65535-and-65536-rows": ("gather", "rows=65535,rows=65536"),
    "weights-past-2^31": ("gather", "entries=524291"),
    "cache-past-2^31": ("attention", "far-pages dim=128/128"),
    "519-tokens-of-experts": ("experts_up", "prompt rows=519"),
    "8-bit-keys-with-4-bit-values": ("attention", "Q8_0/Q4_0 heads=4/2"),
}


@pytest.mark.parametrize("name", CASES)
def test_every_configuration_is_right(name, temper, device):
    op, words = CASES[name]
    report = temper("check", "--device", device, "--op", op, "--filter", words, "-t", 1).stdout
    assert re.search(r"^[1-9]\d* passed, 0 failed$", report, re.MULTILINE)
    assert "cannot run" not in report
