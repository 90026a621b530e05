"""Reads the kernels and function constants of a flattened .metal file, which keeps to a plain house style."""

import re
from dataclasses import dataclass

THREAD_INDEX = "emu_thread.simdgroup * 32 + emu_thread.lane"
BLOCK = [f"emu_thread.threadgroup_position[{axis}]" for axis in range(3)]

# Threadgroups have one dimension. Each attribute gives an expression for each component that it may have.
BUILT_INS = {
    "thread_index_in_threadgroup": [THREAD_INDEX],
    "thread_index_in_simdgroup": ["emu_thread.lane"],
    "simdgroup_index_in_threadgroup": ["emu_thread.simdgroup"],
    "threadgroup_position_in_grid": BLOCK,
    "threads_per_threadgroup": ["emu_thread.threadgroup_size", "1U", "1U"],
    "thread_position_in_grid": [f"{BLOCK[0]} * emu_thread.threadgroup_size + {THREAD_INDEX}", *BLOCK[1:]],
}
COMPONENTS = {"uint": 1, "uint2": 2, "uint3": 3}

KERNEL = re.compile(r"^kernel void (\w+)\(([^{]*)\) \{", re.MULTILINE)
PARAMETER = re.compile(r"\s*(.+?)\s*\b\w+\s*\[\[(\w+)(?:\((\d+)\))?\]\]\s*", re.DOTALL)
CONSTANT = re.compile(r"^constant int (\w+) \[\[function_constant\((\d+)\)\]\];", re.MULTILINE)
ATTRIBUTE = re.compile(r"\[\[.*?\]\]")


class ShaderError(Exception):
    pass


@dataclass
class Kernel:
    name: str
    arguments: list[str]  # An expression for each parameter.
    device_buffers: int = 0  # A bit for each index.
    constant_buffers: int = 0
    has_threadgroup_memory: bool = False

    def bind_buffer(self, type_name: str, index: int) -> None:
        words = type_name.split()
        if index > 30 or (self.device_buffers | self.constant_buffers) >> index & 1:
            raise ShaderError(f"{self.name}: buffer({index}) is used twice, or is past the last, 30")
        if "constant" in words:
            self.constant_buffers |= 1 << index
        elif "device" in words:
            self.device_buffers |= 1 << index
        else:
            raise ShaderError(f"{self.name}: buffer({index}) is in neither the device nor the constant address space")
        self.bind(type_name, f"emu_thread.buffers[{index}]")

    def bind_threadgroup_memory(self, type_name: str, index: int) -> None:
        if index != 0 or self.has_threadgroup_memory or "threadgroup" not in type_name.split():
            raise ShaderError(f"{self.name}: threadgroup memory must be one threadgroup pointer, at index 0")
        self.has_threadgroup_memory = True
        self.bind(type_name, "emu_thread.threadgroup_memory")

    def bind(self, type_name: str, address: str) -> None:
        pointer = f"({type_name[:-1]}*)(ulong){address}"
        self.arguments.append(f"*{pointer}" if type_name.endswith("&") else pointer)


def read_kernel(name: str, parameters: str) -> Kernel:
    kernel = Kernel(name, [])
    position_types = set()
    for parameter in parameters.split(","):
        if not (match := PARAMETER.fullmatch(parameter)):
            raise ShaderError(f"{name}: '{parameter.strip()}' is not of the form 'type name [[attribute]]'")
        type_name, attribute, index = match.groups()
        if attribute == "buffer" and index:
            kernel.bind_buffer(type_name, int(index))
        elif attribute == "threadgroup" and index:
            kernel.bind_threadgroup_memory(type_name, int(index))
        elif 0 < COMPONENTS.get(type_name, 0) <= len(components := BUILT_INS.get(attribute, [])):
            kernel.arguments.append(f"{type_name}({', '.join(components[: COMPONENTS[type_name]])})")
            if len(components) > 1:
                position_types.add(type_name)
        else:
            raise ShaderError(f"{name}: there is no attribute [[{attribute}]] for a {type_name}")
    if len(position_types) > 1:
        raise ShaderError(f"{name}: thread positions of mixed dimension: {', '.join(sorted(position_types))}")
    return kernel


def read_kernels(source: str) -> list[Kernel]:
    return [read_kernel(*match.groups()) for match in KERNEL.finditer(source)]


def read_constants(source: str) -> list[str]:
    """Their names, in the order of their indices."""
    found = CONSTANT.findall(source)
    if [int(index) for _, index in found] != list(range(len(found))):
        raise ShaderError("function constants must be numbered 0, 1, 2 and so on")
    return [name for name, _ in found]


def without_attributes(source: str, library: str) -> str:
    """Clang reports any that is left. A function constant becomes a variable, which the fake device sets."""
    source = KERNEL.sub(lambda kernel: ATTRIBUTE.sub("", kernel[0]), source)
    return CONSTANT.sub(rf'extern constant int \1 __asm__("emu_{library}_\1");', source)
