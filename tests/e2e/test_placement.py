"""Models on several devices. With `--device cpu`, the Metal emulator stands in for the GPU."""

import dataclasses
import json
import os
import shlex

import numpy as np
import pytest
from serving import TEXT, serving

TOKENS = np.random.default_rng(0).integers(0, 1024, 4096).tolist()
ROUNDING = 5e-3  # Of F16 weights, as in test_models.py.


@pytest.fixture
def gpu(temper, device):
    if device != "cpu":
        return device
    if "metal-emu" not in [each["id"] for each in json.loads(temper("devices", "--json").stdout)]:
        pytest.skip("this build has no Metal emulator: use scripts/build --dev")
    return "metal-emu"


@pytest.fixture
def four_gpus(device, monkeypatch):
    if not device.startswith("cuda"):
        pytest.skip("it needs a CUDA device")
    monkeypatch.setenv("TEMPER_CUDA_DEVICES", "0,0,0,0")


def metadata_of(synth, shape):
    return synth.model_metadata(shape) | {"general.architecture": shape.arch} | synth.tokenizer_metadata(shape.vocab)


def assert_same_within_rounding(actual, expected):
    """Where two experts nearly tie, any rounding may pick the other one. So the bound is on most of the rows."""
    errors = np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)
    print(f"median {np.median(errors):.2e}, within {np.mean(errors < ROUNDING):.4f}")
    assert np.mean(errors < ROUNDING) >= 0.98


def held(log):
    """What each device was said to hold."""
    lines = [line for line in log.splitlines() if " of weights: " in line]
    return {line.split()[0]: line.split(" of weights: ")[1] for line in lines}


@pytest.mark.parametrize("flags", [[], ["--no-op-offload"]], ids=["lent", "on-the-host"])
def test_split_experts_give_the_logits_of_the_gpu_alone(flags, logits, synth_model, gpu):
    if not flags and not gpu.startswith("cuda"):
        pytest.skip("only a CUDA device borrows weights")
    batch = 16 if gpu == "metal-emu" else 2048
    model, tokens = synth_model("tiny-deepseek2", "F16"), TOKENS[: 2 * batch]
    sizes = ["-b", batch, "-ub", batch, "-t", 2]
    split = logits(model, tokens, *sizes, "-ot", r"blk\.1\..*_exps\.=CPU", *flags, device=gpu)
    assert_same_within_rounding(split, logits(model, tokens, *sizes, device=gpu))


@pytest.mark.parametrize("flags", [["-ngl", 2], ["-ot", "ffn_(up|down)=CPU,output=CPU", "--no-mmap", "--decode"]])
def test_an_adapter_follows_its_matrices(flags, logits, synth_model, gpu):
    model = synth_model("tiny-llama", "F16")
    adapted = ["--lora", synth_model("tiny-llama", "F16", "--lora-rank", 8)]
    tokens = TOKENS[: 6 if gpu == "metal-emu" else 200]
    expected = logits(model, tokens, *adapted, device="cpu")
    assert_same_within_rounding(logits(model, tokens, *adapted, *flags, "-t", 2, device=gpu), expected)


@pytest.mark.parametrize("flags", [["-cmoe"], ["-ts", "1,1,1", "-ot", "up_exps=CUDA3,blk.2.ffn_down_exps=CPU"]])
def test_decode_rows_do_not_depend_on_their_company(flags, temper, synth_model, four_gpus):
    result = temper("check", "-m", synth_model("tiny-deepseek2", "Q4_K_M"), "-t", 2, *flags)
    assert result.stdout.splitlines()[-1] == "33 passed, 0 failed"


def test_decode_rows_do_not_depend_on_their_company_among_unlike_devices(temper, synth_model):
    flags = ["--device", "reference", "-ngl", 1, "-ot", r"^output\.=CPU,blk\.1\.ffn_gate_inp=reference"]
    result = temper("check", "-m", synth_model("tiny-qwen3moe", "Q4_K_M"), "--quick", "-t", 1, *flags)
    assert set(held(result.stderr)) == {"cpu", "reference"}
    assert result.stdout.splitlines()[-1] == "11 passed, 0 failed"


def test_a_recurrent_model_drafts_across_devices(logits, synth_model, gpu):
    model, flags = synth_model("tiny-qwen35moe", "F16", "--mtp"), ["--mtp", 2, "-t", 1]
    split = logits(model, TOKENS[:5], *flags, "-ngl", 4, "-ncmoe", 3, "-ot", "eh_proj=CPU", device=gpu)
    assert_same_within_rounding(split, logits(model, TOKENS[:5], *flags, device="cpu"))


def test_a_draft_model_is_placed_by_its_own_flags(temper, synth_model, gpu):
    flags = ["run", "-m", synth_model("tiny-qwen3moe", "Q4_K_M"), "--device", gpu, "-ngl", 2, "-cmoe", "-t", 1]
    flags += ["--raw", "-p", "a", "-n", 6, "--temp", 0, "--ignore-eos"]
    result = temper(*flags, "-md", synth_model("tiny-llama", "Q4_K_M"), "-ngld", 1, "--spec-draft-n-min", 2)
    assert "for the draft, cpu holds" in result.stderr and ": layers 0-2; token_embd" in result.stderr
    assert result.stdout == temper(*flags).stdout


LLAMA_CPP_LINE = r"""-c 16384 --no-mmap --no-warmup -v -ngl 99
    --override-tensor 'blk\.(2[5-9]|[3-6][0-9])\..*_exps\.=CPU' --override-tensor 'blk\.([1-6])\..*_exps\.=CUDA0'
    --override-tensor 'blk\.([7-9]|10)\..*_exps\.=CUDA1' --override-tensor 'blk\.(1[1-5])\..*_exps\.=CUDA2'
    --override-tensor 'blk\.(1[6-9]|2[0-4])\..*_exps\.=CUDA3' -fa"""


def test_a_command_line_for_four_gpus_and_the_host(temper, logits, synth, four_gpus, tmp_path):
    shape = dataclasses.replace(synth.SHAPES["tiny-deepseek2"], layers=31, experts=4, experts_used=4)
    model = tmp_path / "model.gguf"
    synth.write_gguf(model, metadata_of(synth, shape), list(synth.model_tensors(shape, "F16", 0.2)), seed=0)
    flags = ["-m", model, *shlex.split(LLAMA_CPP_LINE), "-t", 2]
    with serving(temper, *flags) as server:
        answer = server(TEXT, {"prompt": "hello", "max_tokens": 4, "ignore_eos": True})
        places = held(server.log())
    assert answer["usage"]["completion_tokens"] == 4
    assert places["cpu"].endswith("ffn_up_exps of layers 25-30")
    assert places["cuda:2"].endswith("ffn_up_exps of layers 11-15")

    flags.remove("--no-warmup")
    temper("logits", *flags, "--tokens", ",".join(map(str, TOKENS[:300])), "-o", tmp_path / "split.npy")
    assert_same_within_rounding(np.load(tmp_path / "split.npy"), logits(model, TOKENS[:300]))


@pytest.fixture
def place(temper, synth_model, gpu):
    def run(*flags, **options):
        model = synth_model("tiny-qwen3moe", "Q4_K_M")
        flags = ["-m", model, "--device", gpu, "--tokens", 1, "-o", model.with_suffix(".npy"), "-t", 1, *flags]
        return temper("logits", *flags, **options)

    return run


def test_rules_apply_in_the_order_given(place, gpu):
    keep = ["-ot", rf"blk\.[0-9]{{1,2}}\.ffn_down_exps={gpu}"]
    assert held(place(*keep, "-ncmoe", 2).stderr)["cpu"] == "token_embd; ffn_gate_exps, ffn_up_exps of layers 0-1"
    result = place("-cmoe", *keep)
    assert held(result.stderr)["cpu"] == "token_embd; ffn_down_exps, ffn_gate_exps, ffn_up_exps of layers 0-2"
    assert "has no effect" in result.stderr


def test_a_pattern_that_matches_nothing_warns(place):
    result = place("-ot", r"blk\.7\.=CPU")
    assert r"warning: the pattern 'blk\.7\.' matches no tensor" in result.stderr
    assert list(held(result.stderr).values()) == ["layers 0-2; output; token_embd"]


def test_a_gpu_with_no_room_leaves_the_model_to_the_host(place):
    assert held(place("-fitt", 1 << 24).stderr) == {"cpu": "layers 0-2; output; token_embd"}


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        (["-ot", "exps"], 2, "is not PATTERN=DEVICE"),
        (["-ot", "exps="], 2, "names no device"),
        (["-ot", "(exps=CPU"], 2, "missing closing parenthesis"),
        (["-ot", "exps=CUDA99"], 1, "there is no device 'CUDA99'"),
        (["-ts", "1,-1"], 2, "below the least value"),
        (["-ncmoe", -1], 2, "out of range"),
        (["-ngl", 99, "-c", 1 << 30], 1, "it needs 1649."),
    ],
)
def test_bad_requests_are_refused_with_the_cause(flags, status, cause, place):
    assert cause in place(*flags, status=status).stderr.splitlines()[-1]


@pytest.mark.parametrize("flags", [["-ngl", 0], ["-ctk", "q8_0"], ["-cmoe"]])
def test_a_model_flag_with_no_model_is_refused(flags, temper):
    assert f"{flags[0]} applies only to a model" in temper.error("check", "--op", "norm", *flags, status=2)


def test_a_model_larger_than_memory_runs_from_its_file(temper, synth, monkeypatch, tmp_path):
    """The file is sparse: the weights are zeros that take no room on the disk."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
    layers = memory // (3 * 1024 * 256 * 2048 * 4) + 2
    shape = dataclasses.replace(synth.SHAPES["tiny-qwen3moe"], layers=layers, experts=1024, expert_ffn=2048)
    tensors = list(synth.model_tensors(shape, "F32", 1.0))
    size = sum(4 * tensor.blocks for tensor in tensors)
    monkeypatch.setattr(synth, "write_weights", lambda out, *_: out.truncate(out.tell() + size))
    model = tmp_path / "model.gguf"
    synth.write_gguf(model, metadata_of(synth, shape), tensors, seed=0)
    assert model.stat().st_size > memory

    flags = ["run", "-m", model, "--device", "cpu", "-t", 1, "--raw", "-p", "a", "-n", 2, "--ignore-eos", "--json"]
    result = temper(*flags)
    assert len(json.loads(result.stdout)["tokens"]) == 2
    assert "read from the file" in result.stderr
    assert "leave out --no-mmap" in temper.error(*flags, "--no-mmap")
    model.unlink()
