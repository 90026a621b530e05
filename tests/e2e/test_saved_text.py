"""Text as people save it: with a byte-order mark and CRLF, under names with spaces and accents, or as UTF-16."""

import json
import random
import shutil
import string
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file
from serving import CHAT, HELLO, serving

TUNING = Path(__file__).resolve().parents[2] / "tuning"
WIDE = ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]
TEMPLATE = "{% for m in messages %}\n{{ m.content }}\n{% endfor %}\n"


def from_windows(text):
    return text.replace("\n", "\r\n").encode("utf-8-sig")


def check(clean, names, run, tmp_path):
    """`run(folder, status)` gives the same for a Windows copy of the folder, and names each file that is UTF-16."""
    expected = run(clean, 0)
    copy = shutil.copytree(clean, tmp_path / "Mes modèles" / "naïve 雨 (1)")
    for name in names:
        (copy / name).write_bytes(from_windows((clean / name).read_text()))
    assert run(copy, 0).stdout == expected.stdout
    for name in names:
        saved = (copy / name).read_bytes()
        (copy / name).write_text((clean / name).read_text(), "utf-16")
        assert f"{copy / name} is UTF-16" in run(copy, 1).stderr
        (copy / name).write_bytes(saved)


@pytest.fixture
def clean(tmp_path):
    (tmp_path / "clean").mkdir()
    return tmp_path / "clean"


def test_a_model_an_adapter_and_a_prompt(temper, device, clean, tmp_path):
    generator = np.random.default_rng(0)

    def save(name, shapes):
        save_file(
            {key: generator.normal(0, 0.3, shape).astype(np.float32) for key, shape in shapes.items()}, clean / name
        )

    layer = "model.layers.0"
    matrices = ["model.embed_tokens", *(f"{layer}.self_attn.{name}_proj" for name in "qkvo")]
    matrices += [f"{layer}.mlp.{name}_proj" for name in ["gate", "up", "down"]]
    norms = ["model.norm", f"{layer}.input_layernorm", f"{layer}.post_attention_layernorm"]
    shapes = {f"{name}.weight": (64, 64) for name in matrices} | {f"{name}.weight": 64 for name in norms}
    save("all.safetensors", shapes)
    save(
        "adapter_model.safetensors", {f"{matrices[5]}.lora_A.weight": (4, 64), f"{matrices[5]}.lora_B.weight": (64, 4)}
    )
    sizes = dict.fromkeys(["vocab_size", "hidden_size", "intermediate_size", "max_position_embeddings"], 64)
    sizes |= {"num_hidden_layers": 1, "num_attention_heads": 1}
    vocabulary = {letter: i for i, letter in enumerate(string.ascii_letters + "ĊčĠï»¿")}  # With CR and the mark.
    files = {
        "config.json": {"model_type": "llama", "tie_word_embeddings": True} | sizes,
        "model.safetensors.index.json": {"weight_map": dict.fromkeys(shapes, "all.safetensors")},
        "tokenizer.json": {"pre_tokenizer": {"type": "ByteLevel"}, "model": {"vocab": vocabulary, "merges": []}},
        "tokenizer_config.json": {"add_bos_token": True},
        "special_tokens_map.json": {"bos_token": "B"},
        "generation_config.json": {"eos_token_id": 0},
        "adapter_config.json": {"peft_type": "LORA", "lora_alpha": 8},
    }
    texts = {name: json.dumps(contents, indent=1, ensure_ascii=False) + "\n" for name, contents in files.items()}
    texts |= {"chat_template.jinja": TEMPLATE, "prompt.txt": "one\ntwo\n"}
    for name, text in texts.items():
        (clean / name).write_text(text)

    def run(folder, status):
        flags = ["-m", folder, "--lora", folder, "-f", folder / "prompt.txt", "--device", device, "--json"]
        result = temper("run", *flags, "-n", 12, "--seed", 1, "--ignore-eos", status=status)
        if status == 0:
            answer = json.loads(result.stdout)
            assert answer["timings"]["prompt_n"] == len("Bone\ntwo\n")
            result.stdout = answer["tokens"]
        return result

    check(clean, texts, run, tmp_path)


def test_the_text_of_perplexity(temper, device, synth_model, clean, tmp_path):
    (clean / "text").write_text("".join(random.Random(0).choices("abc \n", k=200)) + "\n")
    shutil.copy(synth_model("tiny-llama"), clean / "model.gguf")

    def run(folder, status):
        flags = ["-m", folder / "model.gguf", "-f", folder / "text", "--kl-divergence-base", folder / "saved"]
        return temper("perplexity", *flags, "-c", 32, "--device", device, status=status)

    check(clean, ["text"], run, tmp_path)


def test_tuning_logs_and_tables(temper, clean, tmp_path):
    lines = min(TUNING.glob("sweeps/*.jsonl")).read_text().splitlines(keepends=True)
    (clean / "log.jsonl").write_text("".join(lines[:40]) + "\n")  # With an empty line at its end.
    temper("tune", "pool", clean, "-o", clean)
    (table,) = clean.glob("*.table")

    def run(folder, status):
        return temper("tune", "eval", folder, "--tables", folder, status=status)

    check(clean, ["log.jsonl", table.name], run, tmp_path)


def test_the_server(temper, device, synth_model, tmp_path):
    keys = tmp_path / "mes clés"
    keys.write_bytes(from_windows("first\n# A comment\nsecond\n"))
    flags = ["-m", synth_model("tiny-llama"), "--device", device, "-t", 1, "--api-key-file", keys]
    with serving(temper, *flags, "--chat-template", from_windows(TEMPLATE).decode()) as server:
        body = json.dumps({"messages": HELLO}, indent=1)
        for key in ["first", "second"]:
            assert server("/apply-template", from_windows(body), headers={"X-Api-Key": key}) == {"prompt": "hello\n"}
        for encoding in WIDE:
            error = server(CHAT, body.encode(encoding), 400, headers={"X-Api-Key": "first"})
            assert f"the request is {encoding[:6].upper()}" in error["message"]
    keys.write_text("first\n", "utf-16")
    assert "UTF-16" in temper.error("serve", *flags, "--port", 0, status=2)
