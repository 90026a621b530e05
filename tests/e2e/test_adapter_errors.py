"""An adapter that could not be applied in full is refused, with the cause."""

import json
import shutil

import gguf
import numpy as np
import pytest
from adapter_files import factors, write_gguf_adapter
from safetensors.numpy import save_file

LAYER = "base_model.model.model.layers.0"
QUERY = {f"{LAYER}.self_attn.q_proj.lora_A.weight": (4, 256), f"{LAYER}.self_attn.q_proj.lora_B.weight": (256, 4)}
GGUF_QUERY = factors("blk.0.attn_q", 256, 256, 4)


@pytest.fixture
def command(synth_model, tmp_path):
    return ["logits", "-m", synth_model("tiny-llama"), "--tokens", "1,2", "-o", tmp_path / "out.npy"]


@pytest.fixture
def peft_folder(tmp_path):
    def make(config=None, tensors=None):
        """`tensors`, shapes or arrays, are added to factors for the first query; None removes one."""
        folder = tmp_path / "adapter"
        folder.mkdir(exist_ok=True)
        plain = {"peft_type": "LORA", "r": 4, "lora_alpha": 8, "bias": "none", "use_dora": False}
        (folder / "adapter_config.json").write_text(json.dumps(plain | (config or {})))
        arrays = {
            name: np.full(value, 0.01, np.float32) if isinstance(value, tuple) else value
            for name, value in (QUERY | (tensors or {})).items()
            if value is not None
        }
        save_file(arrays, folder / "adapter_model.safetensors")
        return folder

    return make


@pytest.mark.parametrize(
    "config",
    [
        {"use_dora": True},
        {"modules_to_save": ["lm_head"]},
        {"bias": "all"},
        {"lora_bias": True},
        {"peft_type": "IA3"},
        {"init_lora_weights": "pissa_niter_4"},
        {"layer_replication": [[0, 2], [1, 3]]},
        {"alora_invocation_tokens": [5]},
        {"trainable_token_indices": [5]},
        {"target_parameters": ["mlp.experts.down_proj"]},
        {"use_some_later_variant": True},
        {"lora_alpha": "8"},
        {"alpha_pattern": {"q_proj(": 8}},
        {"alpha_pattern": {"q_proj": None}},
        {"alpha_pattern": [8]},
    ],
    ids=lambda config: next(iter(config)),
)
def test_a_setting_is_refused_by_name(config, temper, command, peft_folder):
    assert next(iter(config)) in temper.error(*command, "--lora", peft_folder(config))


def pair(module, outputs, inputs):
    return {f"{module}.lora_A.weight": (4, inputs), f"{module}.lora_B.weight": (outputs, 4)}


@pytest.mark.parametrize(
    ("tensors", "words"),
    [
        (pair(f"{LAYER}.self_attn.k_proj", 1024, 4096), ["blk.0.attn_k.weight", "[1024, 4096]", "[128, 256]"]),
        (pair("base_model.model.model.layers.9.self_attn.q_proj", 256, 256), ["blk.9.attn_q.weight", "not have"]),
        (pair(f"{LAYER}.mlp.experts.3.up_proj", 64, 256), ["layers.0.mlp.experts.3.up_proj"]),
        ({f"{LAYER}.self_attn.q_proj.lora_B.weight": None}, ["q_proj.lora_A.weight", "other factor"]),
        ({f"{LAYER}.self_attn.q_proj.lora_B.weight": (256, 5)}, ["[4, 256]", "[256, 5]", "rank"]),
        ({f"{LAYER}.self_attn.q_proj.lora_B.weight": (256,)}, ["q_proj.lora_B.weight", "[256]"]),
        ({f"{LAYER}.self_attn.q_proj.lora_B.weight": np.full((256, 4), np.nan, np.float32)}, ["lora_B", "NaN"]),
        ({f"{LAYER}.self_attn.q_proj.lora_magnitude_vector": (256,)}, ["lora_magnitude_vector"]),
        ({f"{LAYER}.input_layernorm.weight": (256,)}, ["input_layernorm.weight"]),
        ({"base_model.model.model.embed_tokens.weight": (520, 256)}, ["token_embd", "[520, 256]", "[1024, 256]"]),
        ({"base_model.model.lm_head.base_layer.weight": (1024, 256)}, ["replaces", "output.weight"]),
        (dict.fromkeys(QUERY), ["no "]),
    ],
)
def test_a_peft_tensor_is_refused_by_name(tensors, words, temper, command, peft_folder):
    message = temper.error(*command, "--lora", peft_folder(tensors=tensors))
    assert all(word in message for word in words), message


def test_a_saved_embedding_must_be_the_models_in_every_row(temper, command, peft_folder):
    table = next(t for t in gguf.GGUFReader(command[2]).tensors if t.name == "token_embd.weight").data.copy()
    saved = {"base_model.model.model.embed_tokens.base_layer.weight": table}
    temper(*command, "--lora", peft_folder(tensors=saved))
    table[77] *= 1.1
    assert "row 77" in temper.error(*command, "--lora", peft_folder(tensors=saved))


@pytest.mark.parametrize(
    ("tensors", "options", "words"),
    [
        (factors("blk.0.attn_q", 4096, 4096, 4), {"architecture": "qwen2"}, ["attn_q", "[4096, 4096]", "[256, 256]"]),
        (GGUF_QUERY, {"architecture": "qwen2"}, ["'qwen2'", "'llama'"]),
        (GGUF_QUERY, {"keys": {"adapter.alora.invocation_tokens": [5]}}, ["alora"]),
        (GGUF_QUERY, {"alpha": float("inf")}, ["alpha"]),
        (GGUF_QUERY | {"blk.0.attn_norm.weight": (256,)}, {}, ["blk.0.attn_norm.weight"]),
        (
            {"blk.0.ffn_up_exps.weight.lora_a": (8, 4, 256), "blk.0.ffn_up_exps.weight.lora_b": (8, 64, 4)},
            {},
            ["blk.0.ffn_up_exps.weight"],
        ),
    ],
)
def test_a_gguf_adapter_is_refused(tensors, options, words, temper, command, tmp_path):
    message = temper.error(*command, "--lora", write_gguf_adapter(tmp_path / "adapter.gguf", tensors, **options))
    assert all(word in message for word in words), message


@pytest.mark.parametrize("form", ["gguf", "folder"])
def test_a_failed_download_is_refused(form, temper, command, peft_folder, tmp_path):
    adapter = write_gguf_adapter(tmp_path / "adapter.gguf", GGUF_QUERY) if form == "gguf" else peft_folder()
    file = adapter if form == "gguf" else adapter / "adapter_model.safetensors"
    temper(*command, "--lora", adapter)
    for contents, cause in [
        (file.read_bytes()[:-100], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS"),
        (b"<!DOCTYPE html><html>Sign in</html>", "HTML"),
        (b"", "empty"),
    ]:
        file.write_bytes(contents)
        assert cause in temper.error(*command, "--lora", adapter)


def test_one_kind_of_file_in_place_of_another(temper, command, peft_folder, tmp_path):
    folder = peft_folder()
    assert "not an adapter" in temper.error(*command, "--lora", command[2])
    assert "no adapter_config.json" in temper.error(*command, "--lora", tmp_path)
    assert "name the folder" in temper.error(*command, "--lora", folder / "adapter_model.safetensors")
    assert "an adapter, not a model" in temper.error(*command, "-m", folder)
    (folder / "adapter_model.safetensors").rename(folder / "adapter_model.bin")
    assert "pickle" in temper.error(*command, "--lora", folder)


@pytest.mark.parametrize("value", ["adapter.gguf", "adapter.gguf:", "adapter.gguf:nan", "adapter.gguf:1e40", ":1", ""])
def test_a_bad_scale_is_wrong_usage(value, temper, command):
    temper.error(*command, "--lora-scaled", value, status=2)


def test_convert_needs_the_base_and_a_type_that_fits(temper, command, peft_folder, tmp_path):
    output, base = tmp_path / "adapter.gguf", ["--base", command[2]]
    assert "--base" in temper.error("convert", peft_folder(), output)
    moved = peft_folder({"base_model_name_or_path": str(tmp_path / "moved")})
    assert "--base" in temper.error("convert", moved, output, env={"HF_HUB_OFFLINE": "1"})
    large = peft_folder(tensors={f"{LAYER}.self_attn.q_proj.lora_B.weight": np.full((256, 4), 1e6, np.float32)})
    assert "F16 cannot store" in temper.error("convert", large, output, *base)
    assert not output.exists()
    temper("convert", large, output, *base, "--type", "BF16")


def test_a_converted_adapter_does_not_replace_its_base(temper, command, peft_folder, tmp_path):
    base = shutil.copy(command[2], tmp_path / "base.gguf")
    assert "the model being read" in temper.error("convert", peft_folder(), base, "--base", base)
    assert base.read_bytes() == command[2].read_bytes()
