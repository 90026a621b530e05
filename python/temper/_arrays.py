"""What the operators need of NumPy and PyTorch. Neither is imported here: whoever has an array has done that."""

import functools
import sys
from collections.abc import Sequence
from typing import Any

from temper import _native
from temper._errors import InvalidArgument

opened: dict[str, _native.OpsDevice] = {}


def open_device(name: str) -> _native.OpsDevice:
    return opened.get(name) or opened.setdefault(name, _native.OpsDevice(name))


def is_ndarray(array: object) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(array, numpy.ndarray)


name_of = functools.cache(str)  # Of a torch.device.


def full_name(device: object) -> str:
    """A bare "cuda" is PyTorch's current device."""
    if str(device) != "cuda":
        return "cpu" if str(device) == "cpu:0" else str(device)
    torch = sys.modules.get("torch")
    return f"cuda:{torch.cuda.current_device() if torch and torch.cuda.is_initialized() else 0}"


class Call:
    """One call of an operator. Its first array decides the device, and the kind of the result."""

    __slots__ = ("device", "exported", "first", "op", "place", "stream", "torch")

    def __init__(self, op: str, name: str, first: Any) -> None:
        self.op = op
        self.first = first
        self.torch: Any = sys.modules.get("torch")
        self.place = ""
        self.exported = self.export(name, first)
        self.device = open_device(self.place)
        self.stream = 0 if self.place == "cpu" else self.current_stream(first.get_device())

    def export(self, name: str, array: Any) -> object:
        """Checks an array's kind and device, and returns what the native module takes for it."""
        torch = self.torch
        if torch is None or not isinstance(array, torch.Tensor):
            return self.export_numpy(name, array)
        if (place := name_of(array.device)) != self.place:
            self.settle(name, place)
        if array.requires_grad and torch.is_grad_enabled():
            raise InvalidArgument(f"{self.op}: {name} requires a gradient; use detach() or torch.no_grad()")
        if array.is_neg() or array.layout is not torch.strided:
            raise InvalidArgument(f"{self.op}: {name} is sparse or lazily negated; it must be a plain tensor")
        return torch.to_dlpack(array)  # Unlike __dlpack__, it leaves the streams alone.

    def export_numpy(self, name: str, array: Any) -> object:
        if not is_ndarray(array):
            kind = type(array).__name__
            raise TypeError(f"{self.op}: {name} is a {kind}; it must be a NumPy array or a PyTorch tensor")
        if self.place != "cpu":
            self.settle(name, "cpu")
        if not array.flags.aligned:
            raise InvalidArgument(f"{self.op}: {name} is not aligned to its elements")
        if name == "out" and not array.flags.writeable:
            raise InvalidArgument(f"{self.op}: out is read-only")
        return array

    def optional(self, name: str, array: Any) -> object:
        return None if array is None else self.export(name, array)

    def settle(self, name: str, place: str) -> None:
        if self.place:
            raise InvalidArgument(f"{self.op}: {name} is on {place}, but the first array is on {self.place}")
        if not place.startswith(("cpu", "cuda")):
            raise InvalidArgument(f"{self.op}: {name} is on {place}; the operators run on cpu and cuda")
        self.place = place

    def empty(self, shape: Sequence[int], indices: bool = False) -> Any:
        if is_ndarray(self.first):
            return sys.modules["numpy"].empty(shape, "int32" if indices else self.first.dtype)
        return self.first.new_empty(shape, dtype=self.torch.int32) if indices else self.first.new_empty(shape)

    def current_stream(self, index: int) -> int:
        # What PyTorch's own compiler calls. The public way costs more than a launch does.
        raw = getattr(self.torch._C, "_cuda_getCurrentRawStream", None)
        stream: int = raw(index) if raw else self.torch.cuda.current_stream(index).cuda_stream
        return stream


def host_bytes(blocks: Any) -> object:
    if is_ndarray(blocks):
        return sys.modules["numpy"].ascontiguousarray(blocks).view("uint8")
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(blocks, torch.Tensor):
        raise TypeError(f"blocks is a {type(blocks).__name__}; it must be a NumPy array or a PyTorch tensor")
    return blocks.detach().cpu().contiguous()
