"""Times temper.ops beside PyTorch on a CUDA GPU, and prints the table of docs/calling-operators.md."""

import statistics
import time
from collections.abc import Callable, Iterator

import torch

from temper import ops

Work = Callable[[], object]
sdpa = torch.nn.functional.scaled_dot_product_attention


def cases(device: str) -> Iterator[tuple[str, Work, Work]]:
    """Each is timed before the next is made."""

    def randn(*shape: int) -> torch.Tensor:
        return torch.randn(shape, device=device, dtype=torch.bfloat16)

    def softmax(rows: int, width: int) -> tuple[str, Work, Work]:
        x = randn(rows, width)
        return f"softmax, {rows} by {width}", lambda: ops.softmax(x), lambda: x.softmax(-1)

    def total(rows: int, width: int, axis: int) -> tuple[str, Work, Work]:
        x = randn(rows, width)
        return f"sum of axis {axis}, {rows} by {width}", lambda: ops.reduce(x, "sum", axis), lambda: x.sum(axis)

    def matmul(m: int, n: int, k: int, in_place: bool = True) -> tuple[str, Work, Work]:
        a, b = randn(m, k), randn(n, k).T if in_place else randn(k, n)
        return (
            f"matmul, m={m} n={n} k={k}{'' if in_place else ', row-major b'}",
            lambda: ops.matmul(a, b),
            lambda: a @ b,
        )

    def quantized(m: int, n: int, k: int) -> tuple[str, Work, Work]:
        blocks = torch.randint(0, 32, (n, k // 256 * 144), dtype=torch.uint8)
        x, dense, matrix = randn(m, k), randn(n, k).T, ops.QuantizedMatrix(blocks, "Q4_K", (n, k), device=device)
        return f"Q4_K against dense, m={m} n={n} k={k}", lambda: ops.quantized_matmul(x, matrix), lambda: x @ dense

    def attention(queries: int, keys: int, causal: bool) -> tuple[str, Work, Work]:
        q, k, v = randn(1, 32, queries, 128), randn(1, 8, keys, 128), randn(1, 8, keys, 128)
        return (
            f"attention, 32/8 heads of 128, {queries} by {keys}{', causal' if causal else ''}",
            lambda: ops.attention(q, k, v, causal=causal),
            lambda: sdpa(q, k, v, is_causal=causal, enable_gqa=True),
        )

    def mla(batch: int, keys: int) -> tuple[str, Work, Work]:
        q, kv = randn(batch, 128, 1, 576), randn(batch, keys, 576)
        return (
            f"mla, {batch} sequences, 128 heads, 1 by {keys}",
            lambda: ops.mla(q, kv, scale=0.04),
            lambda: (q[:, :, 0] @ kv.mT * 0.04).softmax(-1) @ kv[..., :512],
        )

    yield softmax(8, 128)
    yield softmax(16384, 4096)
    yield softmax(32, 131072)
    yield total(16384, 4096, 0)
    yield total(16384, 4096, 1)
    yield matmul(1, 14336, 4096)
    yield matmul(4096, 4096, 4096)
    yield matmul(1, 14336, 4096, in_place=False)
    yield matmul(4096, 4096, 4096, in_place=False)
    yield quantized(1, 14336, 4096)
    yield quantized(4096, 4096, 4096)
    yield attention(4096, 4096, causal=True)
    yield attention(4096, 4096, causal=False)
    yield attention(1, 32768, causal=False)
    yield mla(8, 8192)


def microseconds(work: Work, calls: int = 20) -> tuple[float, float]:
    """Medians of a call's time on the host and on the GPU. The calls queue behind a wait, which parts the two."""
    host, gpu = [], []
    for _ in range(6):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        torch.cuda._sleep(5_000_000)
        start.record()
        before = time.perf_counter()
        for _ in range(calls):
            work()
        host.append((time.perf_counter() - before) * 1e6 / calls)
        end.record()
        end.synchronize()
        gpu.append(start.elapsed_time(end) * 1e3 / calls)
    return statistics.median(host[1:]), statistics.median(gpu[1:])


def main() -> None:
    print("| Call | GPU, µs | PyTorch's | Host, µs | PyTorch's |\n|---|--:|--:|--:|--:|")
    for name, ours, theirs in cases("cuda"):
        (our_host, our_gpu), (their_host, their_gpu) = microseconds(ours), microseconds(theirs)
        print(f"| {name} | {our_gpu:.1f} | {their_gpu:.1f} | {our_host:.0f} | {their_host:.0f} |", flush=True)


if __name__ == "__main__":
    main()
