"""temper.ops against PyTorch in double precision, NumPy and `gguf`. `--device cuda` runs it on CUDA tensors."""

import ctypes
import mmap
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch

from temper import InvalidArgument, _native, ops

FLOATS = [torch.float32, torch.float16, torch.bfloat16]


@pytest.fixture
def place(device):
    if not device.startswith(("cpu", "cuda")):
        pytest.skip(f"temper.ops runs on cpu and cuda, not on {device}")
    if device != "cpu" and not torch.cuda.is_available():
        pytest.skip("PyTorch finds no CUDA device")
    torch.manual_seed(0)
    return torch.empty(0, device=device).device


@pytest.fixture
def gpu(place):
    if place.type != "cuda":
        pytest.skip("this needs --device cuda")
    return place


@pytest.fixture
def randn(place):
    return lambda *shape, dtype=torch.float32: torch.randn(shape, device=place).to(dtype)


def relaid(x, layout):
    """The same values at other strides, in memory whose gaps hold NaN."""
    room = {"dense": 1, "offset": 1, "transposed": 1, "reversed_axes": 1, "stepped": 2, "padded": 9}[layout] * x.numel()
    memory = x.new_full((room + 1,), torch.nan if x.is_floating_point() else -1)
    if layout in ("transposed", "reversed_axes"):
        axes = [*range(x.ndim)]
        order = axes[::-1] if layout == "reversed_axes" else axes[:-2] + axes[-2:][::-1]
        view = memory[:-1].view([x.shape[axis] for axis in order]).permute(order)
    elif layout == "stepped":
        view = memory[:-1:2].view(x.shape)
    elif layout == "padded":
        view = memory[: x.numel() + 8 * x[..., 0].numel()].view(*x.shape[:-1], -1)[..., :-8]
    else:
        view = (memory[1:] if layout == "offset" else memory[:-1]).view(x.shape)
    return view.copy_(x)


LAYOUTS = ["dense", "offset", "transposed", "reversed_axes", "stepped", "padded"]
PRODUCTS = [
    ((1, 256), (256, 96)),
    ((2, 1, 33, 67), (3, 67, 45)),
    ((2, 130, 192), (192, 136)),
    ((3, 5, 24), (3, 24, 216)),
    ((9, 16), (2, 16, 8)),
]


def assert_close(got, wanted, error):
    """Within `error`, and one rounding to the type of `got`."""
    assert got.shape == wanted.shape
    info = torch.finfo(got.dtype)
    excess = (got.double() - wanted).abs() - (error + info.eps * (wanted.abs() + info.smallest_normal))
    assert excess.max() <= 0


def assert_softmax(got, scores):
    wanted = scores.double().softmax(-1)
    assert_close(got, wanted, 1e-5 * wanted)


def assert_product(got, a, b, rounding=0.0):
    """Each term may be off by `rounding`, and float32 sums by a few of their own. Errors add like the terms."""
    spread = (a.double().square() @ b.double().square()).sqrt()
    assert_close(got, a.double() @ b.double(), (2e-5 + 4 * rounding) * spread)


def assert_attention(got, q, k, v, **options):
    group = q.shape[1] // k.shape[1]
    k, v = k.double().repeat_interleave(group, 1), v.double().repeat_interleave(group, 1)
    wanted = torch.nn.functional.scaled_dot_product_attention(q.double(), k, v, **options)
    # CUDA rounds queries, keys, values, weights and results to float16.
    assert_close(got, wanted, (5e-5 if got.device.type == "cpu" else 2**-10) * v.abs().max())


def last_positions(q, k):
    queries, keys = q.shape[-2], k.shape[-2]
    return torch.ones(queries, keys, dtype=torch.bool, device=q.device).tril(keys - queries)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("layout", LAYOUTS)
class TestEveryLayout:
    """Inputs and `out` alike."""

    def test_softmax(self, randn, dtype, layout):
        for shape in [(5,), (3, 70, 136), (2, 3, 2, 3, 5, 7), (2, 40_000)]:
            x, mask = 3 * randn(*shape, dtype=dtype), randn(*shape[-2:])
            out = relaid(torch.zeros_like(x), layout)
            assert ops.softmax(relaid(x, layout), scale=0.5, mask=relaid(mask, layout), out=out) is out
            assert_softmax(out, 0.5 * x.double() + mask)

    def test_reduce(self, randn, dtype, layout):
        x = randn(9, 72, 130, dtype=dtype)
        given = relaid(x, layout)
        for axis in [0, 1, -1, (0, 2), None]:
            assert_close(ops.reduce(given, "sum", axis), x.double().sum(axis), 1e-6 * x.double().abs().sum(axis))
            assert_close(ops.reduce(given, "mean", axis), x.double().mean(axis), 1e-6)
            assert torch.equal(ops.reduce(given, "max", axis), x.amax(() if axis is None else axis))
            assert torch.equal(ops.reduce(given, "min", axis), x.amin(() if axis is None else axis))
        assert ops.reduce(given, "argmin").item() == x.argmin().item()
        out = relaid(x[:, 0].int(), layout)
        assert torch.equal(ops.reduce(given, "argmax", 1, out=out).long(), x.argmax(1))

    def test_matmul(self, randn, dtype, layout):
        for left, right in PRODUCTS:
            a, b = randn(*left, dtype=dtype), randn(*right, dtype=dtype)
            assert_product(ops.matmul(a, relaid(b, layout)), a, b)
            out = relaid(a.float() @ b.float() * 0, layout)
            assert_product(ops.matmul(relaid(a, layout), relaid(b, "transposed"), out=out), a, b)

    def test_quantized_matmul(self, randn, place, dtype, layout):
        weights = randn(51, 96, dtype=torch.float16)
        matrix = ops.QuantizedMatrix(weights, "f16", weights.shape, device=place)
        x = randn(2, 9, 96, dtype=dtype)
        out = relaid(randn(2, 9, 51, dtype=dtype), layout)
        assert_product(ops.quantized_matmul(relaid(x, layout), matrix, out=out), x, weights.T, rounding=2**-11)

    def test_attention(self, randn, dtype, layout):
        q, k, v = randn(2, 4, 37, 64, dtype=dtype), randn(2, 2, 70, 64, dtype=dtype), randn(2, 2, 70, 48, dtype=dtype)
        out = relaid(randn(2, 4, 37, 48, dtype=dtype), layout)
        ops.attention(*(relaid(x, layout) for x in (q, k, v)), causal=True, out=out)
        assert_attention(out, q, k, v, attn_mask=last_positions(q, k))

    def test_mla(self, randn, dtype, layout):
        q, kv = randn(2, 4, 3, 576, dtype=dtype), randn(2, 67, 576, dtype=dtype)
        got = ops.mla(relaid(q, layout), relaid(kv, layout), scale=0.04, causal=True)
        assert got.dtype == dtype
        assert_attention(got, q, kv[:, None], kv[:, None, :, :512], scale=0.04, attn_mask=last_positions(q, kv))


def test_softmax_options(randn):
    x = randn(3, 4, 5, 16)
    for shape in [(), (16,), (1, 1, 5, 16), (3, 1, 1, 16), (4, 5, 1)]:
        mask = randn(*shape, dtype=torch.float16)
        assert_softmax(ops.softmax(x, mask=mask), x.double() + mask)
        assert_softmax(ops.softmax(x, 1, mask=mask).swapaxes(1, -1), (x.double() + mask).swapaxes(1, -1))
    assert_close(ops.softmax(x, log=True), x.double().log_softmax(-1), 1e-5)
    assert_softmax(ops.softmax(x[:1].expand(7, 4, 5, 16)), x[:1].expand(7, 4, 5, 16))
    assert not ops.softmax(x, mask=torch.full_like(x, -torch.inf)).any()


@pytest.mark.parametrize(
    ("batch", "heads", "kv_heads", "queries", "keys", "size"),
    [
        (1, 1, 1, 1, 1, 16),
        (3, 8, 2, 1, 1500, 128),
        (1, 4, 4, 300, 300, 128),
        (2, 6, 1, 5, 64, 80),
        (1, 2, 2, 65, 130, 256),
    ],
)
def test_attention_options(randn, batch, heads, kv_heads, queries, keys, size):
    q, k, v = randn(batch, heads, queries, size), randn(batch, kv_heads, keys, size), randn(batch, kv_heads, keys, size)
    assert_attention(ops.attention(q, k, v), q, k, v)
    assert_attention(
        ops.attention(q, k, v, causal=True, scale=0.05), q, k, v, scale=0.05, attn_mask=last_positions(q, k)
    )
    for shape in [(queries, keys), (batch, 1, 1, keys)]:
        mask = randn(*shape)
        mask[..., 1:].masked_fill_(mask[..., 1:] < 0, -torch.inf)
        assert_attention(ops.attention(q, k, v, mask=mask), q, k, v, attn_mask=mask.double())


def test_more_queries_than_keys(randn):
    q, k = randn(2, 2, 200, 64), randn(2, 2, 7, 64)
    assert_attention(ops.attention(q, k, k), q, k, k)


@pytest.mark.parametrize(("heads", "queries", "keys"), [(16, 1, 700), (128, 1, 130), (8, 70, 70)])
def test_mla_sees_every_key(randn, heads, queries, keys):
    q, kv = randn(2, heads, queries, 576), randn(2, keys, 576)
    assert_attention(ops.mla(q, kv, scale=0.04), q, kv[:, None], kv[:, None, :, :512], scale=0.04)


@pytest.mark.parametrize(
    "format", ["Q4_0", "Q5_1", "Q8_0", "Q2_K", "Q4_K", "Q6_K", "IQ4_XS", "IQ3_S", "TQ2_0", "MXFP4"]
)
def test_quantized_matmul_against_gguf(randn, place, format):
    gguf = pytest.importorskip("gguf")
    kind = gguf.GGMLQuantizationType[format]
    block_weights, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    outputs, inputs = 80, 512
    # Random blocks, of which those with ordinary scales are kept.
    blocks = np.random.default_rng(0).integers(0, 256, (1 << 21) // block_weights * block_bytes, np.uint8)
    blocks = blocks.reshape(-1, block_bytes)
    with np.errstate(all="ignore"):
        largest = np.abs(gguf.dequantize(blocks, kind)).max(1)
    blocks = np.resize(blocks[(largest > 0.1) & (largest < 2)], (outputs, inputs // block_weights * block_bytes))
    weights = torch.from_numpy(gguf.dequantize(blocks, kind)).to(place)
    matrix = ops.QuantizedMatrix(blocks, format, (outputs, inputs), device=place)
    blocks[:] = 0xFF  # The matrix has its own copy.
    for rows in [(), (7,), (40,), (3, 200)]:
        x = randn(*rows, inputs)
        # The CPU rounds x to 8 bits of a block's largest, and CUDA both factors to float16.
        assert_product(ops.quantized_matmul(x, matrix), x, weights.T, rounding=2**-6 if x.is_cpu else 2**-10)


def test_a_product_may_pass_the_range_of_float16(place):
    weights = torch.full((16, 64), 100, dtype=torch.float16)
    x = torch.full((2, 64), 128, dtype=torch.bfloat16, device=place)
    assert (ops.quantized_matmul(x, ops.QuantizedMatrix(weights, "F16", (16, 64), device=place)) == 819_200).all()


def test_a_repeated_call_takes_its_own_memory(randn):
    inputs = [randn(64, 64) for _ in range(3)]
    for x, softmax, product in [(x, ops.softmax(x), ops.matmul(x, x.T)) for x in inputs]:
        assert_softmax(softmax, x)
        assert_product(product, x, x.T)


def test_a_new_matrix_is_not_taken_for_a_freed_one(randn, place):
    x = randn(1, 64)
    for _ in range(4):
        weights = randn(32, 64, dtype=torch.float16)
        matrix = ops.QuantizedMatrix(weights, "F16", (32, 64), device=place)
        ops.release()
        assert_product(ops.quantized_matmul(x, matrix), x, weights.T, rounding=2**-11)


def test_out_may_be_an_input(randn):
    a, b = randn(200, 200), randn(200, 200)
    for overwritten in range(2):
        operands = [a.clone(), b.clone()]
        assert_product(ops.matmul(operands[0], operands[1].T, out=operands[overwritten]), a, b.T)
    x = a.clone()
    assert_softmax(ops.softmax(x[:-1], out=x[1:]), a[:-1])


def test_more_shapes_than_are_kept(randn):
    x = randn(2200)
    sums = [ops.reduce(x[:count], "sum") for count in [*range(1, 2201), 1]]
    assert_close(torch.stack(sums), torch.cat([x.double().cumsum(0), x[:1]]), 1e-3)


def test_threads_share_a_device(randn):
    inputs = [randn(50, 300).T for _ in range(4)]
    results = {}

    def work(index):
        results[index] = [ops.softmax(inputs[index]) for _ in range(30)]

    threads = [threading.Thread(target=work, args=(index,)) for index in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for index, x in enumerate(inputs):
        assert_softmax(torch.stack(results[index]), x.expand(30, -1, -1))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_numpy_arrays(dtype):
    x = np.random.default_rng(0).standard_normal((40, 33)).astype(dtype)
    x.flags.writeable = False
    for view in [x, x.T, x[::-1, ::-2], np.broadcast_to(x[0], (4, 33))]:
        exact = view.astype(np.float64)
        powers = np.exp(exact)
        for got, wanted in [
            (ops.softmax(view), powers / powers.sum(-1, keepdims=True)),
            (ops.reduce(view, "mean", 0), exact.mean(0)),
            (ops.matmul(view, view.T, out=np.empty((len(view),) * 2, dtype)[::-1]), exact @ exact.T),
        ]:
            assert isinstance(got, np.ndarray)
            assert got.dtype == dtype
            np.testing.assert_allclose(got, wanted, rtol=np.finfo(dtype).eps + 1e-5, atol=1e-5)
        assert ops.reduce(view, "argmax") == view.argmax()


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_nothing_past_an_array_is_touched(dtype):
    def at_the_edge(*shape):
        """As near to an unmapped page as an aligned array can be."""
        count = int(np.prod(shape))
        size = -(-count * np.dtype(dtype).itemsize // 16) * 16
        end = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
        memory = np.frombuffer(mmap.mmap(-1, end + mmap.PAGESIZE), np.uint8)
        memory[:end] = 0x55
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + end), mmap.PAGESIZE, 0) == 0
        array = memory[end - size : end].view(dtype)[:count].reshape(shape)
        array[:] = 1
        return array

    for rows, width in [(1, 1), (3, 5), (8, 19), (70, 136)]:
        x, weights = at_the_edge(rows, width), at_the_edge(width + 2, width)
        np.testing.assert_allclose(ops.softmax(x, mask=x, out=at_the_edge(rows, width)), 1 / width, rtol=1e-3)
        assert (ops.reduce(x, "sum", 0, out=at_the_edge(width)) == rows).all()
        assert (ops.reduce(x, "sum", 1, out=at_the_edge(rows)) == width).all()
        assert (ops.matmul(x, at_the_edge(width, 21)) == width).all()
        assert (ops.matmul(x, weights.T, out=at_the_edge(rows, width + 2)) == width).all()
        matrix = ops.QuantizedMatrix(weights, f"F{8 * weights.itemsize}", weights.shape)
        assert (ops.quantized_matmul(x, matrix, out=at_the_edge(rows, width + 2)) == width).all()
        q, k = at_the_edge(1, 1, rows, 16), at_the_edge(1, 1, width, 16)
        np.testing.assert_allclose(ops.attention(q, k, k, mask=x, out=at_the_edge(1, 1, rows, 16)), 1, rtol=1e-3)


def test_a_matrix_takes_the_names_of_its_device_and_format_whole():
    weights = torch.ones(16, 64, dtype=torch.float16)
    matrix = ops.QuantizedMatrix(weights, "F16", weights.shape, device=torch.device("cpu", 0))
    assert (ops.quantized_matmul(torch.ones(1, 64), matrix) == 64).all()
    with pytest.raises(InvalidArgument, match="zero byte"):
        ops.QuantizedMatrix(weights, "F16\0", weights.shape)


def test_a_forked_child_computes_and_exits():
    program = """
import os, signal, sys, time, numpy
from temper import ops
x = numpy.ones((512, 4096), "f")
ops.softmax(x)
time.sleep(0.1)  # For the workers to fall asleep.
if os.fork() == 0:
    signal.alarm(300)
    sys.exit(7 if (ops.reduce(x, "sum", 1) == 4096).all() else 1)
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert subprocess.run([sys.executable, "-c", program], cwd=Path(ops.__file__).parents[1]).returncode == 7


WRONG = {
    "x has type float64": lambda t: ops.softmax(t(3).double()),
    "x has type I32": lambda t: ops.reduce(t(3).int(), "sum"),
    "mask has type bool": lambda t: ops.softmax(t(3), mask=t(3) > 0),
    "b has type F16; it accepts F32": lambda t: ops.matmul(t(2, 2), t(2, 2).half()),
    "v has type BF16; it accepts F32": lambda t: ops.attention(
        t(1, 1, 1, 16), t(1, 1, 1, 16), t(1, 1, 1, 16).bfloat16()
    ),
    "out has type F16; it accepts F32": lambda t: ops.softmax(t(3), out=t(3).half()),
    "a has shape [2, 3] and b has [4, 5]": lambda t: ops.matmul(t(2, 3), t(4, 5)),
    "a has shape [2, 1, 3] and b has [3, 3, 1]": lambda t: ops.matmul(t(2, 1, 3), t(3, 3, 1)),
    "a has shape [3] and b has []": lambda t: ops.matmul(t(3), t()),
    "out has shape [2, 2]; it must be [2, 5]": lambda t: ops.matmul(t(2, 3), t(3, 5), out=t(2, 2)),
    "mask has shape [2]; it must broadcast to [2, 3]": lambda t: ops.softmax(t(2, 3), mask=t(2)),
    "x of shape [2, 3] has no axis 2": lambda t: ops.reduce(t(2, 3), "sum", 2),
    "x of shape [2, 3] has no axis -3": lambda t: ops.softmax(t(2, 3), -3),
    "out has shape [3]; it must be [1, 3]": lambda t: ops.softmax(t(1, 3), 0, out=t(3)),
    "axis -1 is listed twice": lambda t: ops.reduce(t(2, 3), "sum", (1, -1)),
    "there is no kind 'prod'": lambda t: ops.reduce(t(2, 3), "prod"),
    "x has 0 elements along axis 1": lambda t: ops.softmax(t(2, 0)),
    "x has 7 axes": lambda t: ops.softmax(t(*[1] * 7)),
    "the strides of out make its elements overlap": lambda t: ops.softmax(t(2, 3), out=t(3).expand(2, 3)),
    "scale is nan": lambda t: ops.softmax(t(3), scale=torch.nan),
    "q has shape [2, 16]; it must have 4 axes": lambda t: ops.attention(t(2, 16), t(2, 16), t(2, 16)),
    "k has shape [1, 1, 4, 32]; it must be [1, 1, 4, 16]": lambda t: ops.attention(
        t(1, 1, 4, 16), *[t(1, 1, 4, 32)] * 2
    ),
    "q has 3 heads, which is no multiple of the 2": lambda t: ops.attention(t(1, 3, 4, 16), *[t(1, 2, 4, 16)] * 2),
    "causal needs as many keys": lambda t: ops.attention(t(1, 1, 4, 16), *[t(1, 1, 2, 16)] * 2, causal=True),
    "there is a mask, and causal": lambda t: ops.attention(*[t(1, 1, 2, 16)] * 3, causal=True, mask=t(2, 2)),
    "it must broadcast to [1, 1, 3, 3]": lambda t: ops.attention(*[t(1, 2, 3, 16)] * 3, mask=t(1, 2, 3, 3)),
    "heads of 20": lambda t: ops.attention(*[t(1, 1, 2, 20)] * 3),
    "kv has shape [1, 4, 512]; it must be [1, 4, 576]": lambda t: ops.mla(t(1, 2, 1, 576), t(1, 4, 512), scale=1),
    "mla: scale is 0": lambda t: ops.mla(t(1, 2, 1, 576), t(1, 4, 576), scale=0),
    "there is no format 'Q9'": lambda t: ops.QuantizedMatrix(t(8), "Q9", (1, 32)),
    "a Q4_0 matrix of 1 by 32 takes 18 bytes, not 32": lambda t: ops.QuantizedMatrix(t(8), "Q4_0", (1, 32)),
    "they must be a multiple of 256": lambda t: ops.QuantizedMatrix(t(8), "Q4_K", (1, 32)),
    "x has shape [2, 5]; for a matrix of [3, 4]": lambda t: ops.quantized_matmul(
        t(2, 5), ops.QuantizedMatrix(t(3, 4), "F32", (3, 4), device=t().device)
    ),
    "x is on meta; the operators run on cpu and cuda": lambda t: ops.softmax(t(3).to("meta")),
    "b is on meta, but the first array is on c": lambda t: ops.matmul(t(3, 3), t(3, 3).to("meta")),
    "cannot run on 'metal'": lambda t: ops.QuantizedMatrix(t(4), "F32", (1, 4), device="metal"),
    "cuda:99": lambda t: ops.QuantizedMatrix(t(4), "F32", (1, 4), device="cuda:99"),
    "x requires a gradient": lambda t: ops.softmax(t(3).requires_grad_()),
    "x is sparse": lambda t: ops.softmax(t(3).to_sparse()),
    "out is read-only": lambda t: ops.softmax(np.ones(3, "f"), out=np.broadcast_to(np.ones(3, "f"), 3)),
    "x has type >f4": lambda t: ops.softmax(np.ones(3, ">f4")),
    "x has type object": lambda t: ops.softmax(np.ones(3, object)),
}


@pytest.mark.parametrize("cause", WRONG)
def test_a_wrong_argument_is_named(randn, cause):
    with pytest.raises(InvalidArgument) as raised:
        WRONG[cause](randn)
    assert cause in str(raised.value)


def test_what_is_no_array_is_named():
    with pytest.raises(TypeError, match="softmax: x is a list"):
        ops.softmax([1.0])


def test_arrays_on_two_devices_are_named(gpu, randn):
    x = randn(4, 4)
    with pytest.raises(InvalidArgument, match=f"b is on cpu, but the first array is on {gpu}"):
        ops.matmul(x, x.cpu())
    with pytest.raises(InvalidArgument, match=f"x is on {gpu}, but the matrix is on cpu"):
        ops.quantized_matmul(x, ops.QuantizedMatrix(x, "F32", (4, 4)))


def test_the_c_api_refuses_host_memory_for_a_gpu(gpu):
    x = np.ones(4, "f")
    with pytest.raises(InvalidArgument, match=f"softmax: x is not in the memory of {gpu}"):
        _native.OpsDevice(str(gpu)).softmax(x, None, 1.0, False, x, 0)


def test_a_thread_keeps_its_cuda_context(gpu, randn):
    x, out, contexts = randn(16), randn(16), []

    def work():
        """A new thread has none, and PyTorch would give it one."""
        _native.OpsDevice(str(gpu)).softmax(scores, None, 1.0, False, target, 0)
        context = ctypes.c_void_p(1)
        contexts.append((ctypes.CDLL("libcuda.so.1").cuCtxGetCurrent(ctypes.byref(context)), context.value))

    scores, target = torch.to_dlpack(x), torch.to_dlpack(out)
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    assert contexts == [(0, None)]
    assert_softmax(out, x)


def every_operator(x, matrix):
    """Of an x of [1024, 1024]. Each needs scratch memory or counters."""
    heads = x.view(1, 8, 1024, 128)
    return [
        ops.softmax(x.view(4, -1)),
        ops.softmax(x.T),
        ops.reduce(x, "sum"),
        ops.matmul(x, x),
        ops.quantized_matmul(x[:3], matrix),
        ops.quantized_matmul(x, matrix),
        ops.attention(heads, heads, heads, causal=True),
        ops.attention(heads[:, :, :1], heads, heads),
        ops.mla(x[:16, :576].unsqueeze(1)[None], x[None, :, :576], scale=0.04),
    ]


@pytest.mark.parametrize("stream_count", [1, 3])
def test_calls_join_the_current_stream_and_do_not_wait(gpu, randn, stream_count):
    matrix = ops.QuantizedMatrix(randn(1024, 1024, dtype=torch.float16), "F16", (1024, 1024), device=gpu)
    inputs = [randn(1024, 1024, dtype=torch.float16) for _ in range(stream_count)]
    wanted = [every_operator(x, matrix) for x in inputs]
    streams = [torch.cuda.Stream(gpu) for _ in inputs]
    torch.cuda.synchronize()
    for first_time in [True, False]:  # The first compiles, and fills PyTorch's pools.
        results = []
        for stream, x in zip(streams, inputs, strict=True):
            with torch.cuda.stream(stream):
                late = torch.zeros_like(x)
                torch.cuda._sleep(1 << 10 if first_time else 1 << 29)
                results.append([every_operator(late.copy_(x), matrix) for _ in range(3)])
        assert first_time or not any(stream.query() for stream in streams)
        torch.cuda.synchronize()
        for rounds, own in zip(results, wanted, strict=True):
            assert all(torch.equal(*pair) for got in rounds for pair in zip(got, own, strict=True))


@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_graph_capture_is_refused(gpu, randn):
    x = randn(8)
    with torch.cuda.graph(torch.cuda.CUDAGraph()), pytest.raises(InvalidArgument, match="captured in a CUDA graph"):
        ops.softmax(x)
    assert_softmax(ops.softmax(x), x)
