"""The Metal back end, through its emulator."""

import dataclasses
import functools
import json

import numpy as np
import pytest
from test_speculation import FEW_TOKENS, FOUR_DRAFTS, SAMPLED

EMULATOR = "metal-emu"
ARCHITECTURES = ["llama", "qwen2", "qwen3", "qwen3moe", "deepseek2", "qwen35", "qwen35moe"]
TOKENS = np.random.default_rng(0).integers(0, 512, 20).tolist()


@pytest.fixture(scope="module", autouse=True)
def needs_emulator(has_emulator):
    if not has_emulator:
        pytest.skip("this build has no Metal emulator: use scripts/build --dev")


@pytest.fixture(scope="module")
def tiny(synth, tmp_path_factory):
    """tiny(architecture, mix) is a model, and an adapter of rank 33 for its plain projections."""

    @functools.cache
    def make(architecture, mix="F16"):
        folder = tmp_path_factory.mktemp(architecture)
        shape = synth.SHAPES.get(f"tiny-{architecture}", synth.SHAPES["tiny-llama"])
        tensors = list(synth.model_tensors(shape, mix, 1.0))
        shape = dataclasses.replace(shape, arch=architecture)
        if architecture == "qwen2":
            sizes = {"q": 256, "k": 128, "v": 128}
            tensors += [synth.Tensor(f"blk.{i}.attn_{p}.bias", (sizes[p],), std=0.3) for i in range(3) for p in sizes]
        named = {"general.architecture": architecture}
        metadata = named | synth.model_metadata(shape) | synth.tokenizer_metadata(shape.vocab)
        synth.write_gguf(folder / "model.gguf", metadata, tensors, seed=0)
        metadata = named | {"general.type": "adapter", "adapter.type": "lora", "adapter.lora.alpha": 66.0}
        synth.write_gguf(folder / "adapter.gguf", metadata, list(synth.adapter_tensors(shape, "F16", 33)), seed=1)
        return folder / "model.gguf", folder / "adapter.gguf"

    return make


def distance(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize(("family", "order"), [("apple7", "reverse"), ("apple9", "forward")])
def test_every_operator_matches_the_reference(temper, family, order):
    flags = ["--quick", "--pose-as", family, "-t", 1]
    report = temper("check", "--device", EMULATOR, *flags, env={"TEMPER_EMU_ORDER": order}).stdout
    assert report.endswith(" 0 failed\n")
    assert "cannot run" not in report


def test_no_architecture_is_left_out(temper, tiny, tmp_path):
    cause = temper.error("logits", "-m", tiny("unknown")[0], "--tokens", 1, "-o", tmp_path / "logits.npy")
    assert sorted(cause.partition("these are: ")[2].split(", ")) == sorted(ARCHITECTURES)


@pytest.mark.parametrize("flags", [[], ["--decode"]], ids=["prompt", "decode"])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_models_match_the_cpu_with_and_without_an_adapter(logits, tiny, architecture, flags):
    model, adapter = tiny(architecture)
    on_the_cpu = []
    for more in (flags, [*flags, "--lora", adapter]):
        on_the_cpu.append(logits(model, TOKENS, *more, "-t", 1, device="cpu"))
        assert distance(logits(model, TOKENS, *more, device=EMULATOR), on_the_cpu[-1]) < 2e-3
    assert distance(*on_the_cpu) > 2e-2


@pytest.mark.parametrize("order", ["forward", "reverse"])
def test_a_hybrids_prompt_is_chunked_and_matches_the_cpu(temper, logits, tiny, tmp_path, order):
    model, tokens, path = tiny("qwen35")[0], np.random.default_rng(1).integers(0, 512, 150), tmp_path / "emulated.npy"
    flags = ["--device", EMULATOR, "--tokens", ",".join(map(str, tokens)), "-ub", 83, "-o", path, "--explain"]
    log = temper("logits", "-m", model, *flags, env={"TEMPER_EMU_ORDER": order}).stderr
    choices = [line for line in log.splitlines() if "delta_net prompt" in line]
    assert choices and all("chunked(" in line for line in choices)
    assert distance(np.load(path), logits(model, tokens, "-t", 1, device="cpu")) < 2e-3


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_quantized_caches_match_the_cpu(logits, tiny, architecture):
    run = functools.partial(logits, tiny(architecture)[0], TOKENS, "-ctk", "q8_0", "-ctv", "q5_1", "-t", 1)
    errors = sorted(map(distance, run(device=EMULATOR), run(device="cpu")))
    # A quantized cache turns a last-bit difference into a whole step of a code, and that may tip a tie of two experts.
    assert errors[-2] < 2e-2


@pytest.mark.parametrize("architecture", ["deepseek2", "qwen35"])  # Between them, every kind of layer.
def test_adapted_decode_rows_do_not_depend_on_their_company(temper, tiny, architecture):
    model, adapter = tiny(architecture, "Q4_K_M")
    report = temper("check", "-m", model, "--lora", adapter, "--device", EMULATOR, "--quick").stdout
    assert report.endswith(" passed, 0 failed\n")


@pytest.mark.parametrize(
    ("shape", "drafter"),
    [("tiny-llama", "draft-simple"), ("tiny-qwen35", "ngram-simple"), ("tiny-qwen35moe", "draft-mtp")],
)
def test_drafts_change_no_token(temper, synth_model, shape, drafter):
    model = synth_model(shape, "Q8_0", *["--mtp"] * (drafter == "draft-mtp"))
    run = ["run", "-m", model, "--device", EMULATOR, "-c", 256, "-p", "hello", "-n", 40, "--ignore-eos", "--json"]
    drafting = ["--spec-type", drafter, *FOUR_DRAFTS]
    if drafter == "draft-simple":
        drafting += ["-md", synth_model(shape, "Q4_K_M")]
    plain, drafted = (json.loads(temper(*run, *SAMPLED, *FEW_TOKENS, *more).stdout) for more in ([], drafting))
    assert drafted["tokens"] == plain["tokens"]
    assert 0 < drafted["timings"]["draft_n_accepted"] < drafted["timings"]["draft_n"]


def test_the_real_model_gives_the_tokens_of_the_cpu(temper, real_model):
    flags = ["-m", real_model, "--raw", "-p", "The capital of France is", "-n", 8, "--temp", 0, "--json", "-t", 1]
    cpu, emulated = (json.loads(temper("run", *flags, "--device", name).stdout)["tokens"] for name in ("cpu", EMULATOR))
    assert len(cpu) == 8
    assert emulated == cpu


def test_the_emulator_is_never_the_default(temper):
    assert json.loads(temper("devices", "--json").stdout)[0]["id"] != EMULATOR


def test_an_unknown_thread_order_is_refused(temper):
    cause = temper.error("check", "--device", EMULATOR, "--op", "norm", env={"TEMPER_EMU_ORDER": "random"})
    assert "forward or reverse" in cause
