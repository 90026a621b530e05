"""Input past a limit of docs/limits.md is refused at once: here, by a process that has too little memory to read it."""

import json
import struct
import subprocess

import pytest

HELLO = {"messages": [{"role": "user", "content": "Hello"}]}
TOKENIZER = {"pre_tokenizer": {"type": "ByteLevel"}, "model": {"type": "BPE", "vocab": {"a": 0}, "merges": []}}
HUGE = 1 << 32


@pytest.fixture
def refusal(temper, tmp_path):
    def refuse(*args):
        command = ["sh", "-c", 'ulimit -d 60000; exec "$0" "$@"', temper.path, *map(str, args)]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 1, result.stderr
        return result.stderr.splitlines()[-1]

    return refuse


@pytest.fixture
def write(tmp_path):
    def make(name, contents, size=None):
        """Up to `size`, the file goes on with a hole, which takes no room on the disk."""
        with open(tmp_path / name, "wb") as file:
            file.write(contents if isinstance(contents, bytes) else json.dumps(contents).encode())
            file.truncate(size)
        return name

    return make


def gguf(tensors, keys, rest=b""):
    return b"GGUF" + struct.pack("<IQQ", 3, tensors, keys) + rest


def key(name, form, *values):
    return struct.pack("<Q", len(name)) + name.encode() + struct.pack("<" + form, *values)


HEADERS = {
    "the key count is 65537, past the limit": gguf(0, (1 << 16) + 1),
    "the tensor count is 1048577, past the limit": gguf((1 << 20) + 1, 0),
    "an array's length is 16777217, past the limit": gguf(0, 1, key("k", "IIQ", 9, 8, (1 << 24) + 1)),
    "a string's length is 268435457, past the limit": gguf(0, 1, key("k", "IQ", 8, (1 << 28) + 1)),
    "an array of arrays": gguf(0, 1, key("k", "II", 9, 9)),
    "has 5 axes": gguf(1, 0, key("t", "I", 5)),
    "split.count is 100000": gguf(0, 1, key("split.count", "II", 4, 100_000)),
}


@pytest.mark.parametrize("cause", HEADERS)
def test_gguf_headers(refusal, write, cause):
    assert cause in refusal("inspect", write("model.gguf", HEADERS[cause], HUGE))


def test_folders(refusal, write):
    write("config.json", b"{}", 256_000_001)
    assert "larger than the limit of 256" in refusal("inspect", ".")
    write("config.json", {"k" * 100_000: [0] * 100_000})
    assert "past the limit of 1024 bytes" in refusal("inspect", ".")
    write("config.json", b"[" * 65)
    assert "more than 64 levels" in refusal("inspect", ".")

    sizes = "vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads max_position_embeddings"
    config = {"model_type": "llama"} | dict.fromkeys(sizes.split(), 2)
    write("model.safetensors", struct.pack("<Q", 100_000_001) + b"{", HUGE)
    for change, cause in [
        ({}, "header claims 100000001 bytes"),
        ({"head_dim": 4097}, "the head size 4097 is out of range"),
        ({"vocab_size": (1 << 30) + 1}, "vocab_size is 1073741825, which is out of range"),
    ]:
        write("config.json", config | change)
        assert cause in refusal("inspect", ".")


def test_tokenizers_and_texts(refusal, write):
    write("tokenizer.json", TOKENIZER)
    text = write("text", b"a", 256_000_001)
    assert "larger than the limit of 256" in refusal("tokenize", "-m", ".", "-f", text)
    assert "larger than the limit of 256" in refusal("run", "-m", ".", "-f", text)
    for token, cause in [({"id": 1, "content": "a" * 1025}, "limit of 1024"), ({"id": 4_000_000}, "out of range")]:
        write("tokenizer.json", TOKENIZER | {"added_tokens": [token]})
        assert cause in refusal("tokenize", "-m", ".", "-f", text)


def test_templates_and_requests(refusal, write):
    command = ["template", "--chat-template-file", "template", "-f", write("request", HELLO)]
    for source, cause in [
        (b"a" * 1_000_001, "larger than the limit of 1"),
        (b"{{ " + b"a" * 257 + b" }}", "limit of 256 bytes"),
        (b"{{ " + b"[" * 65 + b" }}", "limit of 64 levels"),
        (b"{{ range(100001) }}", "limit of 100000 items"),
        (b"{{ [1] * 9999 * 9999 }}", "limit of 512"),
    ]:
        write("template", source)
        assert cause in refusal(*command)
    write("request", HELLO, 64_000_001)
    assert "larger than the limit of 64" in refusal(*command)


def test_tuning_files(refusal, write):
    stamp = {"temper_sweep": 1, "device": "d", "family": "f", "driver": "", "emulated": False}
    assert "larger than the limit of 1.07 GB" in refusal("tune", "eval", write("log", stamp, (1 << 30) + 1))
    command = ["tune", "eval", write("log", json.dumps(stamp).encode() + b"\n"), "--tables", "table"]
    write("table", b"temper-table 1 f\n", (16 << 20) + 1)
    assert "larger than the limit of 16" in refusal(*command)
    write("table", b"temper-table 1 f\nop decode" + b" a=1..999999" * 8 + b" -> k() v1\n")
    assert "more than 262144 buckets" in refusal(*command)
