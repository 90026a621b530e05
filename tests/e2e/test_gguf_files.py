"""One model, laid out in other ways by the tools that people use, gives the same logits."""

import subprocess

import pytest

TOKENS = [1, 2, 3]


@pytest.mark.parametrize("alignment", [16, 64])
def test_alignment(logits, synth_model, tmp_path, alignment):
    gguf = pytest.importorskip("gguf")
    model = synth_model("tiny-llama")
    reader = gguf.GGUFReader(model)
    writer = gguf.GGUFWriter(tmp_path / "aligned.gguf", "llama")
    writer.add_custom_alignment(alignment)
    for name, field in reader.fields.items():
        if not name.startswith(("GGUF.", "general.", "tokenizer.")):
            writer.add_key_value(name, field.contents(), field.types[0])
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    assert (logits(tmp_path / "aligned.gguf", TOKENS) == logits(model, TOKENS)).all()


def test_a_model_split_by_llama_cpp(temper, logits, synth_model, llama_cpp, tmp_path):
    model = synth_model("tiny-llama")
    split = [llama_cpp / "bin" / "llama-gguf-split", "--split-max-tensors", "7", model, tmp_path / "part"]
    subprocess.run(split, capture_output=True, check=True)
    first, second, third, *_ = sorted(tmp_path.glob("part-*.gguf"))
    expected = logits(model, TOKENS)
    for shard in (first, second):
        assert (logits(shard, TOKENS) == expected).all()
    assert "the model being read" in temper.error("logits", "-m", first, "--tokens", 1, "-o", second)
    third.unlink()
    assert third.name in temper.error("inspect", first)
