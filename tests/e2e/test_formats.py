"""Decoders against the `gguf` package, and encoders against llama.cpp's, through `convert`."""

import ctypes
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

ENCODED = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS"]
LATTICES = ["IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"]
DECODED = [*ENCODED, *LATTICES, "TQ1_0", "TQ2_0", "MXFP4", "NVFP4", "F16", "BF16"]


def write_gguf(path, tensors):
    writer = gguf.GGUFWriter(path, "none")
    for name, (data, kind) in tensors.items():
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.fixture(scope="module")
def decoded(temper, tmp_path_factory):
    """Random bytes, so that every field takes every value: enough blocks to reach each point of each codebook."""
    folder = tmp_path_factory.mktemp("decode")
    random = np.random.default_rng(0)
    blocks = {}
    for name in DECODED:
        weights, size = gguf.GGML_QUANT_SIZES[Type[name]]
        blocks[name] = random.integers(0, 256, (1024, 256 // weights * size), dtype=np.uint8)
    source = write_gguf(folder / "in.gguf", {name: (data, Type[name]) for name, data in blocks.items()})
    temper("convert", source, folder / "out.gguf", "--type", "F32")
    return {tensor.name: (blocks[tensor.name], tensor.data) for tensor in gguf.GGUFReader(folder / "out.gguf").tensors}


@pytest.mark.parametrize("name", DECODED)
def test_decoding_is_bit_exact(decoded, name):
    blocks, ours = decoded[name]
    with np.errstate(all="ignore"):
        theirs = gguf.quants.dequantize(blocks, Type[name]).astype(np.float32)
    numbers = ~np.isnan(theirs)
    np.testing.assert_array_equal(np.isnan(ours), ~numbers)
    np.testing.assert_array_equal(ours[numbers].view(np.uint32), theirs[numbers].view(np.uint32))


def test_the_codebooks_are_current():
    script = Path(__file__).parents[2] / "tools" / "generate_codebooks.py"
    subprocess.run([sys.executable, script, "--check"], check=True)


def sample_weights():
    random = np.random.default_rng(0)
    shape = (64, 1024)
    samples = {
        "normal": random.normal(size=shape),
        "heavy_tails": random.standard_t(4, size=shape),
        "loud_channels": random.normal(size=shape) * random.lognormal(0, 0.7, size=shape[1]),
        "off_centre": random.normal(0.5, size=shape),
    }
    return {f"{name}.weight": (0.02 * values).astype(np.float32) for name, values in samples.items()}


@pytest.mark.parametrize("name", ENCODED)
def test_encoding_errs_no_more_than_llama_cpps(temper, llama_cpp, tmp_path, name):
    quantize = ctypes.CDLL(str(next((llama_cpp / "lib").glob("libggml-base.*")))).ggml_quantize_chunk
    quantize.argtypes = [ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, *[ctypes.c_int64] * 3, ctypes.c_void_p]
    weights = sample_weights()
    source = write_gguf(tmp_path / "in.gguf", {key: (values, None) for key, values in weights.items()})
    temper("convert", source, tmp_path / "out.gguf", "--type", name)
    tensors = gguf.GGUFReader(tmp_path / "out.gguf").tensors
    assert [tensor.tensor_type.name for tensor in tensors] == [name] * len(weights)
    for tensor in tensors:
        values = weights[tensor.name]
        blocks = np.zeros_like(tensor.data)
        quantize(Type[name], values.ctypes.data, blocks.ctypes.data, 0, *values.shape, None)
        ours, theirs = (np.linalg.norm(gguf.quants.dequantize(b, Type[name]) - values) for b in (tensor.data, blocks))
        assert ours <= theirs, tensor.name
