"""What a user meets of the KV cache: its types, and the head sizes that a device takes."""

import dataclasses

import pytest


@pytest.fixture
def log_of(temper, device, tmp_path):
    def run(model, *flags, status=0):
        arguments = ["logits", "-m", model, "--device", device, "--tokens", "1,2", "-o", tmp_path / "out.npy"]
        return temper(*arguments, *flags, status=status).stderr

    return run


@pytest.mark.every_backend
@pytest.mark.parametrize(
    ("deviation", "cache", "warns"), [(100, "q4_0", True), (100, "f16", False), (1, "q4_0", False)]
)
def test_a_large_key_bias_warns_of_a_quantized_cache(deviation, cache, warns, log_of, edited_model, synth):
    shape = synth.SHAPES["tiny-llama"]
    bias = synth.Tensor("blk.1.attn_k.bias", (shape.kv_heads * shape.head_dim,), std=deviation)
    assert ("keys have a bias" in log_of(edited_model("qwen2", {}, [bias]), "-ctk", cache)) == warns


@pytest.mark.parametrize(
    ("head_size", "flags", "accepted"), [(36, [], "multiples of"), (80, ["-ctv", "q4_0"], "a multiple of 32")]
)
def test_a_head_size_that_cannot_run_is_refused_with_those_that_can(
    head_size, flags, accepted, log_of, synth, tmp_path
):
    shape, model = dataclasses.replace(synth.SHAPES["tiny-llama"], head_dim=head_size), tmp_path / "model.gguf"
    metadata = {"general.architecture": "llama"} | synth.model_metadata(shape) | synth.tokenizer_metadata(shape.vocab)
    synth.write_gguf(model, metadata, list(synth.model_tensors(shape, "F32", 1.0)), seed=0)
    cause = log_of(model, *flags, status=1).splitlines()[-1]
    assert str(head_size) in cause
    assert accepted in cause
