"""What the operators need of NumPy and PyTorch. Neither is imported here: whoever has an array has done that."""

import sys
from collections.abc import Sequence
from typing import Any

from temper import _native
from temper._errors import InvalidArgument

opened: dict[str, _native.OpsDevice] = {}


def open_device(name: str) -> _native.OpsDevice:
    return opened.get(name) or opened.setdefault(name, _native.OpsDevice(name))


def is_tensor(array: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)


def full_name(device: object) -> str:
    """A bare "cuda" is PyTorch's current device."""
    if str(device) != "cuda":
        return str(device)
    torch = sys.modules.get("torch")
    return f"cuda:{torch.cuda.current_device() if torch and torch.cuda.is_initialized() else 0}"


class Call:
    """One call of an operator. Its first array decides the device, and the kind of the result."""

    __slots__ = ("device", "exported", "first", "op", "place", "stream")

    def __init__(self, op: str, name: str, first: Any) -> None:
        self.op = op
        self.first = first
        self.place = ""
        self.stream = 0
        self.exported = self.export(name, first)
        self.device = open_device(self.place)
        if self.place != "cpu":
            self.stream = current_stream(first.get_device())

    def export(self, name: str, array: Any) -> object:
        """Checks an array's kind and device, and returns what the native module takes for it."""
        if is_tensor(array):
            torch = sys.modules["torch"]
            self.settle(
                name, "cpu" if array.is_cpu else f"cuda:{array.get_device()}" if array.is_cuda else str(array.device)
            )
            if array.requires_grad and torch.is_grad_enabled():
                raise InvalidArgument(f"{self.op}: {name} requires a gradient; use detach() or torch.no_grad()")
            if array.is_neg() or array.layout != torch.strided:
                raise InvalidArgument(f"{self.op}: {name} is sparse or lazily negated; it must be a plain tensor")
            return torch.utils.dlpack.to_dlpack(array)  # Unlike __dlpack__, it leaves the streams alone.
        numpy = sys.modules.get("numpy")
        if numpy is None or not isinstance(array, numpy.ndarray):
            raise TypeError(
                f"{self.op}: {name} is a {type(array).__name__}; it must be a NumPy array or a PyTorch tensor"
            )
        self.settle(name, "cpu")
        if not array.flags.aligned:
            raise InvalidArgument(f"{self.op}: {name} is not aligned to its elements")
        if name == "out" and not array.flags.writeable:
            raise InvalidArgument(f"{self.op}: out is read-only")
        return array

    def settle(self, name: str, place: str) -> None:
        if place == self.place:
            return
        if self.place:
            raise InvalidArgument(f"{self.op}: {name} is on {place}, but the first array is on {self.place}")
        if not place.startswith(("cpu", "cuda")):
            raise InvalidArgument(f"{self.op}: {name} is on {place}; the operators run on cpu and cuda")
        self.place = place

    def optional(self, name: str, array: Any) -> object:
        return None if array is None else self.export(name, array)

    def empty(self, shape: Sequence[int], indices: bool = False) -> Any:
        if is_tensor(self.first):
            return self.first.new_empty(shape, dtype=sys.modules["torch"].int32 if indices else None)
        return sys.modules["numpy"].empty(shape, "int32" if indices else self.first.dtype)


def current_stream(index: int) -> int:
    torch = sys.modules["torch"]
    # What PyTorch's own compiler calls. The public way costs more than a launch does.
    raw = getattr(torch._C, "_cuda_getCurrentRawStream", None)
    stream: int = raw(index) if raw else torch.cuda.current_stream(index).cuda_stream
    return stream


def host_bytes(blocks: Any) -> object:
    if is_tensor(blocks):
        return blocks.detach().cpu().contiguous()
    numpy = sys.modules.get("numpy")
    if numpy is None or not isinstance(blocks, numpy.ndarray):
        raise TypeError(f"blocks is a {type(blocks).__name__}; it must be a NumPy array or a PyTorch tensor")
    return numpy.ascontiguousarray(blocks).view("uint8")
