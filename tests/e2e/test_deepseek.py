"""DeepSeek's latent attention. transformers computes the expanded form, and Temper mostly the absorbed one."""

import dataclasses
import json

import numpy as np
import pytest
from test_models import FLOAT_TOLERANCE, QUANTIZED_TOLERANCE, TOKENS, torch, transformers  # noqa: F401

YARN = {"type": "yarn", "factor": 40, "original_max_position_embeddings": 64, "beta_fast": 32, "beta_slow": 1}
V2 = {"model_type": "deepseek_v2", "topk_method": "group_limited_greedy", "routed_scaling_factor": 2.0}
V3 = {"model_type": "deepseek_v3", "routed_scaling_factor": 2.5, "norm_topk_prob": True, "num_nextn_predict_layers": 1}
CONFIGS = {
    "v2-lite": V2 | {"topk_method": "greedy", "q_lora_rank": None, "mscale": 0.707, "mscale_all_dim": 0.707},
    "v2": V2 | {"mscale": 1.0, "mscale_all_dim": 0.5},
    "v3": V3 | {"mscale": 1.0, "mscale_all_dim": 1.0},
}


def assert_rows_match(actual, expected, tolerance, share=0.98):
    """Where two experts nearly tie, any rounding may pick the other one. So the bound is on `share` of the rows."""
    assert actual.shape == expected.shape
    errors = np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)
    print(f"median {np.median(errors):.2e}, worst {errors.max():.2e}, within {np.mean(errors < tolerance):.3f}")
    assert np.mean(errors < tolerance) >= share


@pytest.fixture
def random_folder(torch, transformers, tmp_path):  # noqa: F811
    def make(name):
        options = dict(CONFIGS[name])
        scaling = YARN | {key: options.pop(key) for key in ("mscale", "mscale_all_dim")}
        written = {
            "vocab_size": 512, "hidden_size": 128, "intermediate_size": 192, "num_hidden_layers": 2,
            "num_attention_heads": 4, "num_key_value_heads": 4, "max_position_embeddings": 2560, "q_lora_rank": 96,
            "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128,
            "first_k_dense_replace": 1, "n_routed_experts": 16, "n_shared_experts": 2, "num_experts_per_tok": 3,
            "n_group": 4, "topk_group": 2, "moe_intermediate_size": 64, "rope_scaling": scaling, **options,
        }  # fmt: skip
        model = transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.for_model(**json.loads(json.dumps(written))), dtype=torch.float32
        )
        torch.manual_seed(0)
        for key, weight in model.state_dict().items():
            weight.normal_(1.0 if "norm" in key else 0.0, weight.shape[-1] ** -0.5 if weight.dim() > 1 else 0.2)
        model.save_pretrained(tmp_path / "model")
        return model.eval(), tmp_path / "model", written

    return make


@pytest.mark.parametrize("name", CONFIGS)
def test_folder_matches_transformers(name, random_folder, logits, torch):  # noqa: F811
    model, folder, written = random_folder(name)
    expected = model(torch.tensor([TOKENS])).logits[0].numpy()
    assert_rows_match(logits(folder, TOKENS), expected, FLOAT_TOLERANCE)
    assert_rows_match(logits(folder, TOKENS, "--decode"), expected, FLOAT_TOLERANCE)
    (folder / "config.json").write_text(json.dumps(written))  # As published models have it.
    assert_rows_match(logits(folder, TOKENS, "-ub", 41), expected, FLOAT_TOLERANCE)
    assert_rows_match(logits(folder, TOKENS, "-ctk", "q8_0"), expected, QUANTIZED_TOLERANCE, 0.9)


@pytest.mark.every_backend
def test_yarn_scales_scores_by_the_expanded_head(random_folder, logits, torch):  # noqa: F811
    model, folder, _ = random_folder("v2-lite")
    expected = model(torch.tensor([TOKENS[:8]])).logits[0].numpy()
    for flags in ([], ["--decode"]):
        assert_rows_match(logits(folder, TOKENS[:8], *flags), expected, FLOAT_TOLERANCE)


def test_drafting_block_is_left_out(random_folder, logits, torch):  # noqa: F811
    safetensors = pytest.importorskip("safetensors.torch")
    _, folder, written = random_folder("v3")
    (folder / "config.json").write_text(json.dumps(written))
    expected = logits(folder, TOKENS[:8])
    tensors = safetensors.load_file(folder / "model.safetensors")
    safetensors.save_file(tensors | {"model.layers.2.eh_proj.weight": torch.ones(4, 4)}, folder / "model.safetensors")
    assert np.array_equal(logits(folder, TOKENS[:8]), expected)


def test_converted_folder_matches_in_llama_cpp(random_folder, temper, logits, llama_logits, tmp_path):
    tokenizers = pytest.importorskip("tokenizers")
    _, folder, _ = random_folder("v3")
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {token: index for index, token in enumerate([*alphabet, "ab"])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [("a", "b")]))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))
    path = tmp_path / "model.gguf"
    temper("convert", folder, path, "--type", "F32")
    expected = logits(folder, TOKENS)
    assert np.array_equal(logits(path, TOKENS), expected)
    assert_rows_match(llama_logits(path, TOKENS), expected, FLOAT_TOLERANCE)


GGUF_YARN = {
    "rope.scaling.type": "yarn", "rope.scaling.factor": 40.0, "rope.scaling.original_context_length": 64,
    "rope.scaling.yarn_log_multiplier": 0.0707,
}  # fmt: skip
OLDER = {
    "attention.head_count_kv": 4, "attention.key_length": 192, "attention.value_length": 128,
    "attention.key_length_mla": None, "attention.value_length_mla": None,
}  # fmt: skip


@pytest.mark.parametrize(
    ("keys", "mix"),
    [({}, "F32"), (GGUF_YARN, "F32"), (GGUF_YARN | OLDER, "F32"), ({}, "Q4_K_M"), (OLDER, "Q8_0")],
    ids=["plain", "yarn", "older", "quantized", "older-quantized"],
)
def test_gguf_matches_llama_cpp(keys, mix, logits, llama_logits, synth, tmp_path):
    shape = synth.SHAPES["tiny-deepseek2"]
    metadata = synth.model_metadata(shape) | {"general.architecture": "deepseek2"}
    metadata |= synth.tokenizer_metadata(shape.vocab) | {f"deepseek2.{key}": value for key, value in keys.items()}
    tensors = list(synth.model_tensors(shape, mix, 1.0))
    if "attention.key_length" in keys:
        tensors = [tensor for tensor in tensors if "_k_b." not in tensor.name and "_v_b." not in tensor.name]
        tensors += [synth.Tensor(f"blk.{i}.attn_kv_b.weight", (512, 4 * 256), mix, 512**-0.5) for i in range(3)]
    path = tmp_path / "model.gguf"
    synth.write_gguf(path, {key: value for key, value in metadata.items() if value is not None}, tensors, seed=0)
    bound = (FLOAT_TOLERANCE, 0.98) if mix == "F32" else (QUANTIZED_TOLERANCE, 0.9)
    assert_rows_match(logits(path, TOKENS), llama_logits(path, TOKENS), *bound)


@pytest.mark.parametrize(("heads", "cache"), [(128, "f16"), (32, "q8_0")])
def test_absorbed_and_expanded_forms_agree(heads, cache, temper, device, synth, tmp_path):
    if not device.startswith("cuda"):
        pytest.skip("only CUDA has the expanded form")
    model, path = tmp_path / "model.gguf", tmp_path / "logits.npy"
    shape = dataclasses.replace(synth.SHAPES["tiny-deepseek2"], heads=heads)
    metadata = {"general.architecture": "deepseek2"} | synth.model_metadata(shape)
    tensors = list(synth.model_tensors(shape, "F16", 1.0))
    synth.write_gguf(model, metadata | synth.tokenizer_metadata(shape.vocab), tensors, seed=0)
    tokens = ",".join(str(i * 37 % 1000) for i in range(2048))

    def run(chunk):
        flags = ["--device", device, "--tokens", tokens, "-o", path, "-ub", chunk, "-ctk", cache, "--explain"]
        expands = "attention prompt F16/F16 192/128" in temper("logits", "-m", model, *flags).stderr
        return expands, np.load(path)

    (short_expands, absorbed), (long_expands, expanded) = run(16), run(2048)
    assert (short_expands, long_expands) == (False, True)
    assert_rows_match(expanded, absorbed, FLOAT_TOLERANCE if cache == "f16" else QUANTIZED_TOLERANCE, 0.95)


@pytest.mark.parametrize("cache", ["f16", "q4_0"])
def test_decode_rows_do_not_depend_on_their_company(cache, temper, device, synth_model):
    result = temper("check", "-m", synth_model("tiny-deepseek2", "Q4_K_M"), "--device", device, "-ctk", cache)
    assert result.stdout.splitlines()[-1] == "33 passed, 0 failed"


@pytest.mark.parametrize(("cache", "bits"), [("f16", 16), ("q4_0", 4.5)])
def test_cache_takes_576_values_a_token_a_layer(cache, bits, temper, device, synth_model):
    flags = ["-p", 64, "-n", 0, "-r", 1, "--no-warmup", "-ctk", cache, "--device", device]
    result = temper("bench", "-m", synth_model("tiny-deepseek2", "Q4_K_M"), *flags)
    assert f"largest KV cache {64 * 3 * 576 * bits / 8 / 1000:.1f} kB" in result.stderr
