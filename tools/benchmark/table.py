"""The rows of the whole-model benchmark, and llama.cpp's figures for them."""

from dataclasses import dataclass

CARDS = ("H100", "H200")


@dataclass(frozen=True)
class Model:
    title: str
    shape: str  # As synth_gguf.py names it.
    mix: str


@dataclass(frozen=True)
class Task:
    title: str
    prompt: int = 0
    generated: int = 0
    depth: int = 0
    sequences: int = 1
    cache: str = "f16"


@dataclass(frozen=True)
class Row:
    model: Model
    task: Task
    peer: tuple[float, float]  # Tokens a second of llama.cpp 34af94cd9, on each of CARDS.

    @property
    def key(self) -> str:
        return f"{self.model.title}: {self.task.title}"


DECODE = Task("Decode", generated=128)
PREFILL = Task("Prefill 4,096", prompt=4096)
LLAMA_8B = Model("Llama-3.1-8B Q4_K_M", "llama-3.1-8b", "Q4_K_M")


def _usual(model: Model, decode: tuple[float, float], prefill: tuple[float, float]) -> list[Row]:
    return [Row(model, DECODE, decode), Row(model, PREFILL, prefill)]


ROWS = [
    *_usual(LLAMA_8B, (261, 262), (9734, 9650)),
    Row(LLAMA_8B, Task("Prefill 512", prompt=512), (9969, 9833)),
    Row(LLAMA_8B, Task("Decode, 8 sequences", generated=64, depth=512, sequences=8), (740, 713)),
    Row(LLAMA_8B, Task("Decode, 32 sequences", generated=64, depth=512, sequences=32), (2894, 2922)),
    Row(LLAMA_8B, Task("Decode at depth 32,768", generated=32, depth=32768), (167, 174)),
    Row(LLAMA_8B, Task("The same, q4_0 cache", generated=32, depth=32768, cache="q4_0"), (115, 114)),
    *_usual(Model("Llama-3.2-1B F16", "llama-3.2-1b", "F16"), (710, 758), (62129, 58098)),
    *_usual(Model("Qwen3-0.6B F16", "qwen3-0.6b", "F16"), (655, 652), (51754, 41633)),
    *_usual(Model("Qwen3-30B-A3B Q4_K_M", "qwen3-30b-a3b", "Q4_K_M"), (297, 294), (10953, 10335)),
    *_usual(Model("DeepSeek-V2-Lite Q4_K_M", "deepseek-v2-lite", "Q4_K_M"), (314, 306), (12655, 11843)),
    *_usual(Model("Qwen3.5-0.8B Q8_0", "qwen3.5-0.8b", "Q8_0"), (570, 554), (32068, 31236)),
    *_usual(Model("Qwen3.6-27B Q8_0", "qwen3.6-27b", "Q8_0"), (69.3, 75.2), (2876, 2811)),
    *_usual(Model("Qwen3.6-35B-A3B Q4_K_M", "qwen3.6-35b-a3b", "Q4_K_M"), (237, 246), (9599, 9010)),
]
