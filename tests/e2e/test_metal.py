"""The Metal back end, through its emulator."""

import json

import numpy as np
import pytest

EMULATOR = "metal-emu"
OPERATORS = ["gather", "norm", "softmax", "reduce", "rope_store", "sample", "matmul", "linear", "attention"]
OPERATORS += ["route", "experts_up", "experts_down", "latent_store", "head_linear"]


@pytest.fixture(autouse=True)
def needs_emulator(temper):
    if EMULATOR not in [device["id"] for device in json.loads(temper("devices", "--json").stdout)]:
        pytest.skip("this build has no Metal emulator: use scripts/build --dev")


@pytest.mark.parametrize("op", OPERATORS)
@pytest.mark.parametrize(("family", "order"), [("apple7", "reverse"), ("apple9", "forward")])
def test_kernels_match_the_reference(temper, op, family, order):
    flags = ["--quick", "--op", op, "--pose-as", family, "-t", 1]
    report = temper("check", "--device", EMULATOR, *flags, env={"TEMPER_EMU_ORDER": order}).stdout
    assert report.endswith(" 0 failed\n")
    assert "cannot run" not in report


@pytest.mark.parametrize(
    "flags", [[], ["--decode"], ["-ctk", "q8_0", "-ctv", "q5_1"]], ids=["prompt", "decode", "cache"]
)
@pytest.mark.parametrize("shape", ["tiny-llama", "tiny-qwen3", "tiny-qwen3moe"])
def test_models_match_the_cpu(logits, synth_model, shape, flags):
    tokens = np.random.default_rng(0).integers(0, 512, 20).tolist()
    model = synth_model(shape, "F16")
    expected = logits(model, tokens, *flags, device="cpu")
    error = np.linalg.norm(logits(model, tokens, *flags, device=EMULATOR) - expected) / np.linalg.norm(expected)
    # A quantized cache turns a last-bit difference into a whole step of a code.
    assert error < (2e-2 if "-ctk" in flags else 2e-3)


def test_the_emulator_is_never_the_default(temper):
    assert json.loads(temper("devices", "--json").stdout)[0]["id"] != EMULATOR


def test_an_unknown_thread_order_is_refused(temper):
    cause = temper.error("check", "--device", EMULATOR, "--op", "norm", env={"TEMPER_EMU_ORDER": "random"})
    assert "forward or reverse" in cause
