"""Temper's operators on NumPy arrays and PyTorch tensors.

Arrays are float32, float16 or bfloat16, with any strides, and all on one device: the CPU or a CUDA GPU. There the work
joins PyTorch's current stream. A result is of the kind and type of the first array, unless `out` is given.
A wrong shape, type or device raises `temper.InvalidArgument`.
"""

import operator
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any, Literal, Protocol, TypeVar

from temper import _arrays, _native
from temper._arrays import Call
from temper._errors import InvalidArgument

__all__ = ["QuantizedMatrix", "attention", "matmul", "mla", "quantized_matmul", "reduce", "release", "softmax"]


class _Array(Protocol):
    @property
    def shape(self) -> Any: ...
    def swapaxes(self, first: Any, second: Any, /) -> Any: ...
    def __getitem__(self, index: Any, /) -> Any: ...


_A = TypeVar("_A", bound=_Array)

_REDUCTIONS = ("sum", "mean", "min", "max", "argmin", "argmax")


def softmax(
    x: _A, axis: int = -1, *, scale: float = 1.0, mask: _A | None = None, log: bool = False, out: _A | None = None
) -> _A:
    """softmax(x * scale + mask) along `axis`, or with `log` its logarithm. The mask broadcasts to the shape of x."""
    call = Call("softmax", "x", x)
    result = call.empty(x.shape) if out is None else out
    scores, added, target = call.exported, call.optional("mask", mask), call.export("out", result)
    rank = len(x.shape)
    if axis != -1 and axis != rank - 1:
        if not -rank <= axis < rank:
            raise InvalidArgument(f"softmax: x of shape {list(x.shape)} has no axis {axis}")
        if tuple(result.shape) != tuple(x.shape):
            raise InvalidArgument(f"softmax: out has shape {list(result.shape)}; it must be {list(x.shape)}")

        def turned(name: str, array: _Array) -> object:
            return call.export(name, array[(None,) * (rank - len(array.shape)) + (...,)].swapaxes(axis, -1))

        scores, added, target = turned("x", x), None if mask is None else turned("mask", mask), turned("out", result)
    call.device.softmax(scores, added, scale, bool(log), target, call.stream)
    return result


def reduce(
    x: _A,
    kind: Literal["sum", "mean", "min", "max", "argmin", "argmax"],
    axis: int | Sequence[int] | None = None,
    *,
    out: _A | None = None,
) -> _A:
    """Reduces away one axis, several, or all. argmin and argmax give the first row-major index over those, as int32."""
    call = Call("reduce", "x", x)
    if kind not in _REDUCTIONS:
        raise InvalidArgument(f"reduce: there is no kind {kind!r}; it takes {', '.join(_REDUCTIONS)}")
    rank = len(x.shape)
    axes = [*range(rank)] if axis is None else [*axis] if hasattr(axis, "__iter__") else [operator.index(axis)]
    if out is None:
        kept = [size for index, size in enumerate(x.shape) if index not in axes and index - rank not in axes]
        out = call.empty(kept, indices=kind.startswith("arg"))
    call.device.reduce(call.exported, _REDUCTIONS.index(kind), axes, call.export("out", out), call.stream)
    return out


def matmul(a: _A, b: _A, *, out: _A | None = None) -> _A:
    """a @ b, summed in float32, for arrays of at least two axes. `out` may be of any float type.

    It is fastest if b is the transpose of a contiguous array, as in `matmul(x, weight.T)`.
    """
    call = Call("matmul", "a", a)
    right = call.export("b", b)
    if out is None:
        left_shape, right_shape = tuple(a.shape), tuple(b.shape)
        batch = [*map(max, zip_longest(left_shape[-3::-1], right_shape[-3::-1], fillvalue=1))]
        out = call.empty((*reversed(batch), *left_shape[-2:-1], *right_shape[-1:]))
    call.device.matmul(call.exported, right, call.export("out", out), call.stream)
    return out


class QuantizedMatrix:
    """A constant matrix of `shape`, (outputs, inputs), packed once on `device` in the order that its kernels read.

    `blocks` is an array with the rows' bytes as a GGUF file holds them, in a `format` such as "Q4_K".
    """

    def __init__(self, blocks: _Array, format: str, shape: Sequence[int], *, device: object = "cpu") -> None:
        if len(shape) != 2:
            raise InvalidArgument(f"a matrix has shape {list(shape)}; it must be [outputs, inputs]")
        self._format = format.upper()
        self._shape = operator.index(shape[0]), operator.index(shape[1])
        self._device = _arrays.full_name(device)
        opened = _arrays.open_device(self._device)
        self._packed = _native.OpsMatrix(opened, format, *self._shape, _arrays.host_bytes(blocks))

    @property
    def format(self) -> str:
        return self._format

    @property
    def shape(self) -> tuple[int, int]:
        return self._shape

    @property
    def device(self) -> str:
        return self._device

    def __repr__(self) -> str:
        return f"QuantizedMatrix(format={self._format!r}, shape={self._shape}, device={self._device!r})"


def quantized_matmul(x: _A, matrix: QuantizedMatrix, *, out: _A | None = None) -> _A:
    """x @ matrix.T, with x rounded to 8 bits on the CPU and to float16 on CUDA. `out` may be of any float type."""
    call = Call("quantized_matmul", "x", x)
    if not isinstance(matrix, QuantizedMatrix):
        raise TypeError(f"quantized_matmul: matrix is a {type(matrix).__name__}; it must be a QuantizedMatrix")
    if matrix._device != call.place:
        raise InvalidArgument(f"quantized_matmul: x is on {call.place}, but the matrix is on {matrix._device}")
    result = call.empty((*tuple(x.shape)[:-1], matrix._shape[0])) if out is None else out
    matrix._packed.multiply(call.exported, call.export("out", result), call.stream)
    return result


def attention(
    q: _A,
    k: _A,
    v: _A,
    *,
    causal: bool = False,
    scale: float | None = None,
    mask: _A | None = None,
    out: _A | None = None,
) -> _A:
    """softmax(q @ k.T * scale + mask) @ v, for arrays of [batch, heads, positions, size].

    k and v may have fewer heads than q. With `causal` the queries are the last positions. The mask is of floats, and
    broadcasts to [batch, 1, queries, keys]. The default scale is 1 / sqrt(size).
    """
    call = Call("attention", "q", q)
    keys, values, added = call.export("k", k), call.export("v", v), call.optional("mask", mask)
    if scale == 0:
        raise InvalidArgument("attention: scale is 0; it must be positive")
    result = call.empty(tuple(q.shape)[:-1] + tuple(v.shape)[-1:]) if out is None else out
    target = call.export("out", result)
    call.device.attention(call.exported, keys, values, added, bool(causal), scale or 0.0, target, call.stream)
    return result


def mla(
    q: _A,
    kv: _A,
    *,
    scale: float,
    latent: int = 512,
    causal: bool = False,
    mask: _A | None = None,
    out: _A | None = None,
) -> _A:
    """Multi-head latent attention in its absorbed form: `attention(q, kv[:, None], kv[:, None, :, :latent])`.

    q is [batch, heads, queries, size] and kv is [batch, keys, size].
    """
    call = Call("mla", "q", q)
    entries, added = call.export("kv", kv), call.optional("mask", mask)
    if latent <= 0:
        raise InvalidArgument(f"mla: latent is {latent}; it must be positive")
    result = call.empty((*tuple(q.shape)[:-1], latent)) if out is None else out
    target = call.export("out", result)
    if tuple(result.shape)[-1:] != (latent,):
        raise InvalidArgument(f"mla: out has shape {list(result.shape)}; it must end in the latent's {latent}")
    call.device.mla(call.exported, entries, added, bool(causal), scale, target, call.stream)
    return result


def release() -> None:
    """Frees compiled calls and their scratch memory. What a device holds stays for as long as its matrices do."""
    _arrays.opened.clear()
