"""Logits against transformers, against llama.cpp, and from one device to another."""

import json

import numpy as np
import pytest

from cut_model import cut_model

FLOAT_TOLERANCE = 5e-3
# Either side may round activations to 8 bits before a product with quantized weights.
QUANTIZED_TOLERANCE = 5e-2

# More rows than a page holds, and more outputs than are computed at once.
TOKENS = np.random.default_rng(0).integers(0, 512, 150).tolist()
TEXT = (
    "The tide comes in twice a day because the Moon pulls harder on the near side of the Earth than on the far side. "
    "Sailors have known the pattern for 3,000 years, but it was Newton who explained it, in 1687.\n\n"
    "def period(length):\n    return 2 * math.pi * math.sqrt(length / 9.81)\n"
)


def relative_l2(actual, expected):
    assert actual.shape == expected.shape
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.fixture(scope="module")
def torch():
    module = pytest.importorskip("torch")
    module.set_num_threads(1)
    with module.no_grad():
        yield module


@pytest.fixture(scope="module")
def transformers(torch):
    return pytest.importorskip("transformers")


def test_real_model_matches_transformers(logits, real_model, torch, transformers):
    tokens = transformers.AutoTokenizer.from_pretrained(real_model)(TEXT).input_ids
    model = transformers.AutoModelForCausalLM.from_pretrained(real_model, dtype=torch.float32)
    expected = model(torch.tensor([tokens])).logits[0].numpy()
    for flags in ([], ["--decode"]):
        error = relative_l2(logits(real_model, tokens, "-t", 1, *flags), expected)
        print(f"{len(tokens)} tokens {flags}: {error:.2e}")
        assert error < FLOAT_TOLERANCE


YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
LLAMA3 = YARN | {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
CONFIGS = {
    "llama": ("llama", {}),
    "llama-biases-tied": ("llama", {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True}),
    "llama-3-scaling": ("llama", {"rope_scaling": LLAMA3}),
    "llama-linear": ("llama", {"rope_scaling": {"rope_type": "linear", "factor": 2.5}}),
    "llama-yarn-tuned": ("llama", {"rope_scaling": YARN | {"beta_fast": 8, "beta_slow": 2, "attention_factor": 1.3}}),
    "mistral-window": ("mistral", {"sliding_window": 37}),
    "mistral-nemo": ("mistral", {"sliding_window": None, "head_dim": 128}),
    "qwen2": ("qwen2", {}),
    "qwen2-yarn": ("qwen2", {"rope_scaling": YARN}),
    "qwen3": ("qwen3", {"head_dim": 128, "tie_word_embeddings": True}),
    "qwen3-yarn-mscale": ("qwen3", {"head_dim": 128, "rope_scaling": YARN | {"mscale": 2.0, "mscale_all_dim": 0.5}}),
}


@pytest.mark.parametrize("name", CONFIGS)
def test_random_model_matches_transformers(name, logits, torch, transformers, tmp_path):
    model_type, options = CONFIGS[name]
    written = {
        "model_type": model_type, "vocab_size": 512, "hidden_size": 256, "intermediate_size": 384,
        "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "rms_norm_eps": 1e-5,
        "max_position_embeddings": 512, "rope_theta": 20000.0, **options,
    }  # fmt: skip
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(**json.loads(json.dumps(written))), dtype=torch.float32
    )
    torch.manual_seed(0)
    for key, weight in model.named_parameters():  # Large enough that every branch and bias counts.
        weight.normal_(1.0 if "norm" in key else 0.0, weight.shape[1] ** -0.5 if weight.dim() == 2 else 0.2)
    expected = model.eval()(torch.tensor([TOKENS])).logits[0].numpy()

    folder = tmp_path / "model"
    model.save_pretrained(folder, max_shard_size="2MB")
    assert (folder / "model.safetensors.index.json").exists()
    assert relative_l2(logits(folder, TOKENS), expected) < FLOAT_TOLERANCE
    assert relative_l2(logits(folder, TOKENS, "--decode"), expected) < FLOAT_TOLERANCE
    # Published models have their RoPE settings where transformers 4 put them.
    (folder / "config.json").write_text(json.dumps(written))
    assert relative_l2(logits(folder, TOKENS, "-ub", 41), expected) < FLOAT_TOLERANCE


GGUF_YARN = {"rope.scaling.type": "yarn", "rope.scaling.factor": 4.0, "rope.scaling.original_context_length": 128}
GGUF_CASES = {
    "llama": ("llama", {}),
    "llama-3-scaling": ("llama", {}),
    "llama-linear": ("llama", {"rope.scaling.type": "linear", "rope.scaling.factor": 2.5}),
    "llama-linear-old-key": ("llama", {"rope.scale_linear": 2.0}),
    "llama-yarn": ("llama", GGUF_YARN | {"rope.scaling.attn_factor": 1.2}),
    "qwen2": ("qwen2", {}),
    "qwen2-yarn": ("qwen2", GGUF_YARN),
    "qwen3": ("qwen3", {}),
    "qwen3-yarn": ("qwen3", GGUF_YARN),
}


@pytest.mark.parametrize("name", GGUF_CASES)
def test_gguf_matches_llama_cpp(name, logits, llama_logits, edited_model, synth):
    architecture, keys = GGUF_CASES[name]
    tensors = [synth.Tensor("rope_freqs.weight", (32,), std=0.5, mean=3.0)] if name == "llama-3-scaling" else []
    if architecture == "qwen2":
        sizes = {"q": 256, "k": 128, "v": 128}
        tensors = [synth.Tensor(f"blk.{i}.attn_{p}.bias", (n,), std=0.3) for i in range(3) for p, n in sizes.items()]
    model = edited_model(architecture, keys, tensors)
    assert relative_l2(logits(model, TOKENS), llama_logits(model, TOKENS)) < FLOAT_TOLERANCE


@pytest.mark.parametrize(("shape", "mix"), [("tiny-llama", "Q4_K_M"), ("tiny-qwen3", "Q8_0"), ("tiny-llama", "Q4_0")])
def test_quantized_gguf_matches_llama_cpp(shape, mix, logits, llama_logits, synth_model):
    model = synth_model(shape, mix)
    expected = llama_logits(model, TOKENS)
    assert relative_l2(logits(model, TOKENS), expected) < QUANTIZED_TOLERANCE
    assert relative_l2(logits(model, TOKENS, "--decode"), expected) < QUANTIZED_TOLERANCE


@pytest.fixture(scope="module")
def small_real_model(temper, request):
    """Kept beside the program, so that it can be taken along to a machine that cannot download the real model."""
    folder = temper.path.parent / "cut-model"
    if not folder.exists():
        cut_model(request.getfixturevalue("real_model"), folder)
    return folder


@pytest.mark.parametrize("mix", ["folder", "F16", "Q8_0", "Q4_K_M"])
def test_real_weights_give_the_same_logits_on_another_device(mix, temper, logits, device, small_real_model, tmp_path):
    model = small_real_model
    if mix != "folder":
        model = tmp_path / "model.gguf"
        temper("convert", small_real_model, model, "--type", mix)
    (tmp_path / "text").write_text(TEXT)
    tokens = json.loads(temper("tokenize", "-m", model, "-f", tmp_path / "text").stdout)
    expected = logits(model, tokens, device="reference" if device == "cpu" else "cpu")
    for flags in ([], ["--decode"]):
        error = relative_l2(logits(model, tokens, *flags), expected)
        print(f"{mix} {flags}: {error:.2e}")
        assert error < (QUANTIZED_TOLERANCE if mix.startswith("Q") else FLOAT_TOLERANCE)


@pytest.mark.parametrize("flags", [[], ["-ctk", "q8_0", "-ctv", "q4_0"]], ids=["f16", "quantized-cache"])
@pytest.mark.parametrize(("shape", "mix"), [("tiny-llama", "Q4_K_M"), ("tiny-qwen3", "F16")])
def test_decode_rows_do_not_depend_on_their_company(shape, mix, flags, temper, device, synth_model):
    result = temper("check", "-m", synth_model(shape, mix), "--device", device, *flags)
    assert result.stdout.splitlines()[-1] == "33 passed, 0 failed"
