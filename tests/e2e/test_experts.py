"""Mixtures of experts: logits against transformers and llama.cpp, from folders and from GGUF files."""

import json

import numpy as np
import pytest
from test_models import FLOAT_TOLERANCE, QUANTIZED_TOLERANCE, TOKENS, torch, transformers  # noqa: F401

NEAR_TIE = 5e-3  # Between the router's logits for the last pick and the next expert.


def assert_rows_match(actual, expected, tolerance, share):
    """Where two experts nearly tie, any rounding before the router may pick the other one, and that row then differs
    by far more than rounding. So the bound is on `share` of the rows."""
    assert actual.shape == expected.shape
    errors = np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)
    print(f"median {np.median(errors):.2e}, worst {errors.max():.2e}, within {np.mean(errors < tolerance):.3f}")
    assert np.mean(errors < tolerance) >= share


@pytest.fixture
def random_folder(torch, transformers, tmp_path):  # noqa: F811
    def make(**options):
        config = {
            "model_type": "qwen3_moe", "vocab_size": 512, "hidden_size": 128, "intermediate_size": 192,
            "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64,
            "max_position_embeddings": 1024, "num_experts": 12, "num_experts_per_tok": 3, "moe_intermediate_size": 96,
            **options,
        }  # fmt: skip
        model = transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.for_model(**config), dtype=torch.float32
        )
        torch.manual_seed(0)
        for key, weight in model.named_parameters():
            weight.normal_(1.0 if "norm" in key else 0.0, weight.shape[-1] ** -0.5 if weight.dim() > 1 else 0.2)
        model.save_pretrained(tmp_path / "model")
        return model.eval(), tmp_path / "model"

    return make


@pytest.mark.parametrize("options", [{"norm_topk_prob": True}, {"mlp_only_layers": [0]}], ids=["usual", "dense-first"])
def test_folder_matches_transformers(options, random_folder, logits, torch):  # noqa: F811
    model, folder = random_folder(**options)
    tokens = np.random.default_rng(1).integers(0, 512, 519).tolist()
    result = model(torch.tensor([tokens]), output_router_logits=True)
    expected = result.logits[0].numpy()
    ranked = np.sort([layer.numpy() for layer in result.router_logits], axis=-1)
    clear = (ranked[..., -3] - ranked[..., -4]).min(axis=0) > NEAR_TIE
    assert clear.mean() > 0.9
    assert_rows_match(logits(folder, tokens, "-ub", 512)[clear], expected[clear], FLOAT_TOLERANCE, 1)
    decoded = logits(folder, tokens[:100], "--decode")
    assert_rows_match(decoded[clear[:100]], expected[:100][clear[:100]], FLOAT_TOLERANCE, 1)


def test_folder_may_stack_its_experts(random_folder, logits):
    safetensors = pytest.importorskip("safetensors.torch")
    model, folder = random_folder()
    assert "model.layers.0.mlp.experts.11.up_proj.weight" in safetensors.load_file(folder / "model.safetensors")
    expected = logits(folder, TOKENS)
    assert "model.layers.0.mlp.experts.gate_up_proj" in model.state_dict()
    safetensors.save_file(model.state_dict(), folder / "model.safetensors")
    assert np.array_equal(logits(folder, TOKENS), expected)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"num_experts_per_tok": 13}, "cannot use 13 experts a row"),
        ({"moe_intermediate_size": 100}, "must be a multiple of 16"),
        ({"moe_intermediate_size": 64}, "has shape [1, 96, 128]"),
    ],
)
def test_wrong_sizes_are_refused(change, cause, random_folder, temper, tmp_path):
    config = random_folder()[1] / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    assert cause in temper.error("logits", "-m", config.parent, "--tokens", "1", "-o", tmp_path / "out.npy")


def test_missing_expert_is_named(random_folder, temper, tmp_path):
    safetensors = pytest.importorskip("safetensors.numpy")
    file = random_folder()[1] / "model.safetensors"
    tensors = safetensors.load_file(file)
    del tensors["model.layers.1.mlp.experts.7.up_proj.weight"]
    safetensors.save_file(tensors, file)
    error = temper.error("logits", "-m", file.parent, "--tokens", "1", "-o", tmp_path / "out.npy")
    assert "'blk.1.ffn_up_exps.weight.7' is missing" in error


def test_converted_folder_runs_in_llama_cpp(random_folder, real_model, temper, logits, llama_logits, tmp_path):
    folder = random_folder(norm_topk_prob=True, vocab_size=49152)[1]
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (folder / name).symlink_to(real_model / name)
    converted = tmp_path / "model.gguf"
    temper("convert", folder, converted, "--type", "F32")
    expected = logits(folder, TOKENS[:50])
    assert np.array_equal(logits(converted, TOKENS[:50]), expected)
    assert_rows_match(llama_logits(converted, TOKENS[:50]), expected, FLOAT_TOLERANCE, 0.95)


@pytest.mark.parametrize(
    ("mix", "tolerance", "share"), [("F32", FLOAT_TOLERANCE, 0.95), ("Q4_K_M", QUANTIZED_TOLERANCE, 0.9)]
)
def test_gguf_matches_llama_cpp(mix, tolerance, share, logits, llama_logits, synth_model):
    model = synth_model("tiny-qwen3moe", mix)
    expected = llama_logits(model, TOKENS)
    assert_rows_match(logits(model, TOKENS), expected, tolerance, share)
    assert_rows_match(logits(model, TOKENS, "--decode"), expected, tolerance, share)


def test_decode_rows_do_not_depend_on_their_company(temper, device, synth_model):
    result = temper("check", "-m", synth_model("tiny-qwen3moe", "Q4_K_M"), "--device", device)
    assert result.stdout.splitlines()[-1].endswith(" passed, 0 failed")
