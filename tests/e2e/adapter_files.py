"""Writes GGUF adapters without Temper's help."""

import gguf
import numpy as np


def write_gguf_adapter(path, tensors, alpha=None, architecture="llama", keys=None):
    """`tensors` maps names to shapes. A matrix whose rows are whole blocks is stored as Q8_0."""
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    if alpha is not None:
        writer.add_float32("adapter.lora.alpha", alpha)
    for key, values in (keys or {}).items():
        writer.add_array(key, values)
    random = np.random.default_rng(0)
    for name, shape in tensors.items():
        values = random.normal(0, 0.03, shape).astype(np.float32)
        kind = gguf.GGMLQuantizationType.Q8_0 if shape[-1] % 32 == 0 else gguf.GGMLQuantizationType.F16
        writer.add_tensor(name, gguf.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def factors(name, outputs, inputs, rank):
    return {f"{name}.weight.lora_a": (rank, inputs), f"{name}.weight.lora_b": (outputs, rank)}
