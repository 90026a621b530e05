"""A model that cannot be run as its author meant is refused in one line."""

import json
import struct

import pytest


@pytest.fixture
def refusal(temper, device, tmp_path):
    def refuse(model, *flags, tokens="1,2"):
        output = tmp_path / "out.npy"
        result = temper("logits", "-m", model, "--device", device, "--tokens", tokens, "-o", output, *flags, status=1)
        assert not list(tmp_path.glob("out.npy*"))
        (line,) = (line for line in result.stderr.splitlines() if " of weights: " not in line)  # A GPU's placement.
        assert "internal error" not in line
        return line

    return refuse


@pytest.mark.parametrize(
    ("architecture", "keys", "cause"),
    [
        ("mamba", {}, "'mamba' is not supported; these are: llama, qwen2, qwen3"),
        ("llama", {"block_count": None}, "llama.block_count"),
        ("llama", {"block_count": 0}, "llama.block_count is 0"),
        ("llama", {"block_count": 1 << 29}, "'blk.3.attn_norm.weight' is missing"),
        ("llama", {"block_count": 2}, "'blk.2.attn_norm.weight' is no part of"),
        ("llama", {"feed_forward_length": 640}, "'blk.0.ffn_gate.weight' has shape [512, 256]"),
        ("llama", {"attention.head_count_kv": 3}, "4 query heads cannot share 3"),
        ("llama", {"attention.key_length": 1 << 29}, "head size"),
        ("llama", {"attention.layer_norm_rms_epsilon": float("nan")}, "epsilon is nan"),
        ("llama", {"rope.dimension_count": 66}, "RoPE cannot turn 66"),
        ("llama", {"rope.scaling.type": "longrope"}, "'longrope' is not supported"),
        ("llama", {"expert_count": 8}, "experts"),
        ("qwen3", {"final_logit_softcapping": 30.0}, "qwen3.final_logit_softcapping"),
        ("qwen3", {"attention.causal": False}, "not causal"),
    ],
)
def test_gguf_keys(architecture, keys, cause, refusal, edited_model):
    assert cause in refusal(edited_model(architecture, keys))


def test_gguf_files(refusal, synth_model, tmp_path):
    cut = tmp_path / "cut.gguf"
    cut.write_bytes(synth_model("tiny-llama").read_bytes()[:-100])
    assert "truncated" in refusal(cut)
    assert "adapter" in refusal(synth_model("tiny-llama", "F16", "--lora-rank", 4))
    assert "absent.gguf" in refusal(tmp_path / "absent.gguf")


def test_requests_past_a_limit(refusal, synth_model):
    model = synth_model("tiny-llama")
    assert "no token 1024" in refusal(model, tokens="1,1024")
    assert "no token -1" in refusal(model, tokens="-1")
    assert "(3 tokens) exceeds the available context size (2 tokens)" in refusal(model, "-c", 2, tokens="1,2,3")
    assert "not enough memory" in refusal(model, "-c", 1 << 30)
    assert "too long" in refusal(model, "-c", 1 << 62)


CONFIG = {
    "model_type": "llama", "vocab_size": 4, "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1,
    "num_attention_heads": 1, "max_position_embeddings": 64, "tie_word_embeddings": True,
}  # fmt: skip
EMBEDDING = {"dtype": "F16", "shape": [4, 64], "data_offsets": [0, 512]}


def safetensors(header, data_bytes=512):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + bytes(data_bytes)


def with_embedding(**changes):
    return safetensors({"model.embed_tokens.weight": EMBEDDING | changes})


@pytest.fixture
def folder(tmp_path):
    path = tmp_path / "model"
    path.mkdir()
    (path / "config.json").write_text(json.dumps(CONFIG))
    return path


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "gemma"}, "'gemma' is not supported; these are: llama, mistral, qwen2, qwen3"),
        ({"hidden_act": "gelu"}, "hidden_act"),
        ({"hidden_size": "64"}, "hidden_size"),
        ({"num_attention_heads": 0}, "num_attention_heads is 0"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2.0}}, "'dynamic' is not supported"),
        ({"rope_parameters": {"rope_type": "llama3"}}, "factor"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"use_sliding_window": True}, "use_sliding_window"),
        ({"layer_types": ["sliding_attention"]}, "sliding_attention"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantized"),
        ({"tie_word_embeddings": False}, "'lm_head.weight' is missing"),
        ({"vocab_size": 5}, "vocab_size is 5"),
    ],
)
def test_folder_config(changes, cause, refusal, folder):
    (folder / "config.json").write_text(json.dumps(CONFIG | changes))
    (folder / "model.safetensors").write_bytes(with_embedding())
    assert cause in refusal(folder)


DAMAGED = {
    "cut-data": (with_embedding()[:-1], "truncated"),
    "cut-header": (with_embedding()[:20], "truncated"),
    "huge-header": (struct.pack("<Q", 1 << 63) + b"{}", "header claims"),
    "other-format": (b"PK\x03\x04" + bytes(40), "not a safetensors file"),
    "lfs-pointer": (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "LFS"),
    "type": (with_embedding(dtype="F8_E4M3"), "'F8_E4M3'; the supported types are"),
    "negative-shape": (with_embedding(shape=[-4, 64]), "damaged"),
    "huge-shape": (with_embedding(shape=[1 << 40, 1 << 40]), "out of range"),
    "axes": (with_embedding(shape=[1] * 20), "for 'model.embed_tokens.weight', a tensor has 20 axes"),
    "offsets": (with_embedding(data_offsets=[0, 500]), "do not match its shape"),
    "overlap": (safetensors({"a": EMBEDDING, "b": EMBEDDING}), "overlap"),
    "entry": (safetensors({"model.norm.weight": 3}), "damaged"),
    "unknown-tensor": (safetensors({"score.weight": EMBEDDING}), "'score.weight' is no part"),
}


@pytest.mark.parametrize("name", DAMAGED)
def test_safetensors(name, refusal, folder):
    contents, cause = DAMAGED[name]
    (folder / "model.safetensors").write_bytes(contents)
    assert cause in refusal(folder)


def test_shards(refusal, folder, tmp_path):
    assert "no config.json" in refusal(tmp_path)
    assert "model.safetensors" in refusal(folder)
    (folder / "one.safetensors").write_bytes(with_embedding())
    for shard, cause in [
        ("two.safetensors", "two.safetensors"),
        ("../one.safetensors", "in the same folder"),
        ("one.safetensors", "'model.norm.weight', which no shard holds"),
    ]:
        index = {"weight_map": {"model.embed_tokens.weight": "one.safetensors", "model.norm.weight": shard}}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))
        assert cause in refusal(folder)
