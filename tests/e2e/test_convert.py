"""`convert` and `inspect`, against the `gguf` package and llama.cpp."""

import json
import os
import re
import signal
import subprocess

import gguf
import numpy as np
import pytest
from test_formats import write_gguf

MIXES = ["Q8_0", "Q6_K", "Q5_K_M", "Q5_K_S", "Q5_1", "Q5_0", "Q4_K_M", "Q4_K_S", "Q4_1", "Q4_0", "IQ4_NL", "IQ4_XS"]
MIXES += ["Q3_K_L", "Q3_K_M", "Q3_K_S", "Q2_K", "F16", "BF16"]


def inspect(temper, path):
    return json.loads(temper("inspect", path, "--json").stdout)


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def skeleton(path, layers, kv_heads, row, tied=False, experts=0):
    """A llama with every kind of tensor but only two rows in each: enough to choose formats."""
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(layers)
    writer.add_context_length(64)
    writer.add_embedding_length(256)
    writer.add_head_count(8)
    writer.add_head_count_kv(kv_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    parts = ["attn_q", "attn_k", "attn_v", "attn_output"]
    if experts:
        writer.add_expert_count(experts)
        writer.add_expert_used_count(2)
        parts += ["ffn_gate_inp", "ffn_up_exps", "ffn_down_exps"]
    else:
        parts += ["ffn_up", "ffn_down"]
    names = ["token_embd", *([] if tied else ["output"]), *(f"blk.{i}.{part}" for i in range(layers) for part in parts)]
    for name in sorted(names):  # Layer 10 then comes before layer 2, as it does in safetensors.
        writer.add_tensor(f"{name}.weight", np.linspace(-1, 1, 2 * row, dtype=np.float32).reshape(2, row))
    writer.add_tensor("output_norm.weight", np.ones(256, np.float32))
    finish(writer)
    return path


@pytest.mark.parametrize(
    ("shape", "mixes"),
    [
        ({"layers": 17, "kv_heads": 2, "row": 256}, MIXES),
        ({"layers": 9, "kv_heads": 4, "row": 256, "tied": True}, ["Q4_K_M", "Q2_K", "IQ4_XS", "Q4_0"]),
        ({"layers": 9, "kv_heads": 4, "row": 96, "tied": True}, ["Q4_K_M", "Q5_K_S", "Q3_K_M", "IQ4_XS", "Q4_0"]),
        ({"layers": 4, "kv_heads": 2, "row": 256, "experts": 8}, ["Q4_K_M", "Q2_K", "Q6_K"]),
        ({"layers": 80, "kv_heads": 1, "row": 256}, ["Q4_K_M"]),
    ],
    ids=["usual", "tied", "odd-rows", "eight-experts", "70b"],
)
def test_mixes_choose_as_llama_cpp_does(temper, llama_cpp, tmp_path, shape, mixes):
    def choices(path):
        model = inspect(temper, path)
        return model["metadata"]["general.file_type"], {tensor["name"]: tensor["type"] for tensor in model["tensors"]}

    source = skeleton(tmp_path / "in.gguf", **shape)
    ours, theirs = tmp_path / "ours.gguf", tmp_path / "theirs.gguf"
    for mix in mixes:
        temper("convert", source, ours, "--type", mix)
        subprocess.run(
            [llama_cpp / "bin" / "llama-quantize", source, theirs, mix, "1"], check=True, capture_output=True
        )
        assert choices(ours) == choices(theirs), mix


def test_llama_cpp_runs_the_real_model_as_converted(temper, llama_cpp, real_model, tmp_path):
    model = tmp_path / "model.gguf"
    temper("convert", real_model, model, "--type", "BF16")
    question = "What is the capital of France? Answer in a full sentence."
    flags = ["-p", question, "-n", "8", "-c", "256", "-t", "1", "--temp", "0", "--jinja", "-st", "--no-warmup"]
    command = [llama_cpp / "bin" / "llama-completion", "-m", model, *flags]
    answer = subprocess.run(command, check=True, capture_output=True, text=True, stdin=subprocess.DEVNULL).stdout
    assert "The capital of France is Paris." in answer


def test_metadata_and_shards_pass_through(temper, tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "in.gguf", "anything", split_max_tensors=1)
    for kind in ("uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64", "float32", "float64"):
        getattr(writer, f"add_{kind}")(f"test.{kind}", 7)
    writer.add_bool("test.bool", True)
    writer.add_string("test.string", "naïve\n")
    for name, values in {"bools": [True, False], "ints": [1, -2], "floats": [0.5], "strings": ["a", ""]}.items():
        writer.add_array(f"test.{name}", values)
    tensors = {"a.weight": np.ones((3, 2, 5), np.float16), "a.bias": np.ones(5, np.float16)}
    tensors["table.weight"] = np.arange(64, dtype=np.int32).reshape(2, 32)
    for name, data in tensors.items():
        writer.add_tensor(name, data)
    finish(writer)
    source = tmp_path / "in-00001-of-00003.gguf"
    temper("convert", source, tmp_path / "out.gguf", "--type", "q4_k")

    before, after = gguf.GGUFReader(source), gguf.GGUFReader(tmp_path / "out.gguf")
    shown = inspect(temper, tmp_path / "out.gguf")
    for key, field in before.fields.items():
        if key.startswith("test."):
            assert after.fields[key].types == field.types
            assert after.fields[key].contents() == shown["metadata"][key] == field.contents()
    assert not any(key.startswith("split.") for key in after.fields)
    assert [tensor.tensor_type.name for tensor in after.tensors] == ["F16", "F32", "I32"]
    for tensor in after.tensors:
        np.testing.assert_array_equal(tensor.data, tensors[tensor.name])
    assert shown["tensors"][0] == {"name": "a.weight", "type": "F16", "shape": [3, 2, 5], "bytes": 60}
    assert (shown["weights"], shown["bytes"]) == (99, 336)


def test_inspect_prints_a_table_and_no_control_codes(temper, tmp_path):
    path = write_gguf(
        tmp_path / "in.gguf", {"a\x1b[2J.weight": (np.zeros((4, 36), np.uint8), gguf.GGMLQuantizationType.Q4_0)}
    )
    text = temper("inspect", path).stdout
    assert re.search(r"general\.architecture +'none'", text)
    assert re.search(r"a\?\[2J\.weight +Q4_0 +\[4, 64\] +144 B", text)
    assert re.search(r"all +1 tensors +256 weights +144 B +4\.50 bits", text)


@pytest.fixture
def large(tmp_path):
    """Several pieces of work, the last of them short."""
    values = np.random.default_rng(0).normal(size=(2100, 1024)).astype(np.float32)
    return write_gguf(tmp_path / "in.gguf", {"a.weight": (values, None), "b.weight": (values[:3], None)}), values


def test_threads_do_not_change_the_file(temper, large, tmp_path):
    source, values = large
    for threads in (1, 3):
        temper("convert", source, tmp_path / f"{threads}.gguf", "--type", "Q8_0", "-t", threads)
    assert (tmp_path / "1.gguf").read_bytes() == (tmp_path / "3.gguf").read_bytes()
    for tensor in gguf.GGUFReader(tmp_path / "3.gguf").tensors:
        decoded = gguf.quants.dequantize(tensor.data, tensor.tensor_type)
        np.testing.assert_allclose(decoded, values[: len(decoded)], atol=np.abs(values).max() / 127)
    assert "already quantized" in temper("convert", tmp_path / "1.gguf", tmp_path / "again.gguf").stderr


@pytest.mark.parametrize("bad", [np.nan, -np.inf, 1e6])
def test_a_weight_out_of_range_is_named_and_nothing_is_lost(temper, tmp_path, bad):
    values = np.ones((2, 256), np.float32)
    values[1, 7] = bad
    source = write_gguf(tmp_path / "in.gguf", {"a.weight": (values, None)})
    (tmp_path / "out.gguf").write_text("earlier")
    assert "'a.weight' holds" in temper.error("convert", source, tmp_path / "out.gguf")
    assert (tmp_path / "out.gguf").read_text() == "earlier"
    assert sorted(os.listdir(tmp_path)) == ["in.gguf", "out.gguf"]


def test_an_interrupt_is_a_plain_failure(temper, large, tmp_path):
    """A full pipe holds the program in mid-file until the signal has been sent."""
    os.mkfifo(tmp_path / "pipe")
    command = [temper.path, "convert", large[0], tmp_path / "pipe", "--type", "F32", "-t", "1"]
    with (
        subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process,
        (tmp_path / "pipe").open("rb") as pipe,
    ):
        process.send_signal(signal.SIGTERM)
        pipe.read()
        assert "interrupted" in process.stderr.read()
    assert process.returncode == 1


def test_mistakes_are_named(temper, tmp_path):
    source = write_gguf(tmp_path / "in.gguf", {"a.weight": (np.ones((2, 32), np.float32), None)})
    output = tmp_path / "out.gguf"
    assert "Q4_K_M" in temper.error("convert", source, output, "--type", "IQ1_S", status=2)
    assert "another name" in temper.error("convert", source, f"{tmp_path}/./in.gguf")
    assert "cannot write" in temper.error("convert", source, tmp_path / "missing" / "out.gguf")
    assert "missing.gguf" in temper.error("convert", tmp_path / "missing.gguf", output)
    temper.error("inspect", status=2)
    assert os.listdir(tmp_path) == ["in.gguf"]
