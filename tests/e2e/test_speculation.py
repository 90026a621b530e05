"""Drafts never change the answer."""

import dataclasses
import json

import pytest

GREEDY = ("--temp", 0, "--frequency-penalty", 0.5)  # The penalty keeps it out of short cycles.
SAMPLED = ("--temp", 1.5, "--top-p", 1, "--min-p", 0, "--seed", 5)
# With so few tokens to choose from, even random weights draft the right one about half the time.
FEW_TOKENS = ("-l", "65+100", "-l", "66+100", "-l", "67+100")
FOUR_DRAFTS = ("--spec-draft-n-min", 4, "--spec-draft-n-max", 4)
SMALLEST = {"layers": 1, "width": 64, "ffn": 64, "heads": 2, "kv_heads": 1, "head_dim": 32}  # For the emulator.
RENAME = """Repeat the following Python code exactly, but rename the function `total` to `summed`.

```python
def total(orders, tax_rate):
    subtotal = 0
    for order in orders:
        if order.status != "cancelled":
            subtotal += order.quantity * order.unit_price
    return round(subtotal * (1 + tax_rate), 2)
```"""


@pytest.fixture
def command(device):
    return lambda model: ["run", "-m", model, "--device", device, "-t", 1, "-c", 1024, "-p", "hello", "--json"]


@pytest.fixture
def reply(temper, command):
    return lambda model, *flags, n=500: json.loads(temper(*command(model), "--ignore-eos", "-n", n, *flags).stdout)


@pytest.fixture
def with_vocabulary(synth, tmp_path):
    """with_vocabulary(size, {id: spelling}) is a tiny model whose 1,000 tokens are padded to that size."""

    def make(size, changes=None):
        shape = dataclasses.replace(synth.SHAPES["tiny-llama"], **SMALLEST, vocab=size)
        keys = {"general.architecture": "llama"} | synth.model_metadata(shape) | synth.tokenizer_metadata(1000)
        keys["tokenizer.ggml.tokens"] += [f"[PAD{i}]" for i in range(1000, size)]
        keys["tokenizer.ggml.token_type"] += [5] * (size - 1000)
        for token, spelling in (changes or {}).items():
            keys["tokenizer.ggml.tokens"][token] = spelling
        path = tmp_path / f"{size}-{len(changes or {})}.gguf"
        synth.write_gguf(path, keys, list(synth.model_tensors(shape, "Q8_0", 1.0)), seed=0)
        return path

    return make


def assert_mixed_acceptance(timings):
    assert 20 < timings["draft_n_accepted"] < timings["draft_n"] - 20


@pytest.mark.parametrize("sampling", [GREEDY, SAMPLED], ids=["greedy", "sampled"])
def test_a_draft_model_and_ngrams_give_the_same_500_tokens(reply, synth_model, sampling):
    model, near = synth_model("tiny-llama", "Q8_0"), synth_model("tiny-llama", "Q4_K_M")
    plain = reply(model, *sampling)
    assert len(plain["tokens"]) == 500
    assert plain["timings"]["draft_n"] == 0
    itself = reply(model, *sampling, "-md", model, "--spec-draft-n-min", 15)
    assert itself["tokens"] == plain["tokens"]
    assert itself["timings"]["draft_n_accepted"] == itself["timings"]["draft_n"] > 450

    plain = reply(model, *sampling, *FEW_TOKENS)
    for drafter in (["-md", near], ["--spec-type", "ngram-simple"]):
        assert reply(model, *sampling, *FEW_TOKENS, *drafter)["tokens"] == plain["tokens"]
        forced = reply(model, *sampling, *FEW_TOKENS, *drafter, *FOUR_DRAFTS)
        assert forced["tokens"] == plain["tokens"]
        assert_mixed_acceptance(forced["timings"])


@pytest.mark.every_backend
def test_drafts_change_none_of_500_greedy_tokens(reply, with_vocabulary):
    model, flags = with_vocabulary(1024), [*GREEDY, *FEW_TOKENS]
    drafted = reply(model, *flags, "-md", with_vocabulary(1056), *FOUR_DRAFTS)
    assert drafted["tokens"] == reply(model, *flags)["tokens"]
    assert_mixed_acceptance(drafted["timings"])


@pytest.mark.parametrize("shape", ["tiny-qwen3", "tiny-qwen3moe", "tiny-deepseek2"])
def test_other_architectures_with_an_adapter_and_a_quantized_cache(reply, synth_model, shape):
    flags = [*SAMPLED, *FEW_TOKENS, "-ctk", "q8_0", "-ctv", "q8_0"]
    if shape == "tiny-qwen3":
        flags += ["-ctv", "q4_0", "--lora", synth_model(shape, "F16", "--lora-rank", 8)]
    model = synth_model(shape, "Q8_0")
    drafted = reply(model, *flags, "-md", synth_model("tiny-llama", "Q8_0"), *FOUR_DRAFTS, n=150)
    assert drafted["tokens"] == reply(model, *flags, n=150)["tokens"]
    assert_mixed_acceptance(drafted["timings"])


@pytest.mark.parametrize("sampling", [GREEDY, SAMPLED], ids=["greedy", "sampled"])
def test_mtp_gives_the_same_500_tokens(reply, synth_model, sampling):
    model, flags = synth_model("tiny-qwen35", "Q8_0", "--mtp"), [*sampling, *FEW_TOKENS]
    plain = reply(model, *flags)["tokens"]
    assert reply(model, *flags, "--spec-type", "draft-mtp")["tokens"] == plain
    forced = reply(model, *flags, "--spec-type", "draft-mtp", *FOUR_DRAFTS)
    assert forced["tokens"] == plain
    assert_mixed_acceptance(forced["timings"])


def test_recurrent_models_go_back_from_every_place(reply, synth_model):
    model, flags = synth_model("tiny-qwen35moe", "Q8_0", "--mtp"), [*SAMPLED, *FEW_TOKENS, "-ctk", "q8_0", "-ub", 8]
    plain = reply(model, *flags, n=150)["tokens"]
    recurrent_draft = ["-md", synth_model("tiny-qwen35", "Q8_0", "--mtp")]
    for drafter, count in [(recurrent_draft, 4), (recurrent_draft, 15), (["--spec-type", "draft-mtp"], 15)]:
        drafted = reply(model, *flags, *drafter, "--spec-draft-n-min", count, "--spec-draft-n-max", count, n=150)
        assert drafted["tokens"] == plain
        assert_mixed_acceptance(drafted["timings"])

    itself = reply(model, *flags, "-md", model, *FOUR_DRAFTS, n=150)
    assert itself["tokens"] == plain
    assert itself["timings"]["draft_n_accepted"] == itself["timings"]["draft_n"] > 100


@pytest.mark.parametrize("shape", ["tiny-llama", "tiny-qwen35"])
def test_mtp_is_refused_without_the_head(temper, command, synth_model, shape):
    assert "MTP" in temper.error(*command(synth_model(shape, "Q8_0")), "--spec-type", "draft-mtp")


def test_a_real_model_copies_from_its_prompt(temper, device, real_model):
    def answer(*flags):
        command = ["run", "-m", real_model, "--device", device, "-p", RENAME, "--temp", 0, "-n", 48, "--json"]
        return json.loads(temper(*command, *flags).stdout)

    drafted = answer("--spec-type", "ngram-simple", *FOUR_DRAFTS)
    assert drafted["tokens"] == answer()["tokens"]
    assert drafted["timings"]["draft_n_accepted"] > 20


def test_stop_strings_and_chats(temper, device, command, reply, synth_model):
    model = synth_model("tiny-llama", "Q8_0")
    drafter = ["-md", model, "--spec-draft-n-min", 7]
    text = reply(model, *SAMPLED, n=60)["text"]
    stop = ["-r", next(text[i : i + 4] for i in range(30, len(text)) if text[i : i + 4].isalpha())]
    plain, drafted = reply(model, *SAMPLED, *stop), reply(model, *SAMPLED, *stop, *drafter)
    assert (drafted["text"], drafted["tokens"]) == (plain["text"], plain["tokens"])

    chat = ["run", "-m", model, "--device", device, "-t", 1, "-n", 40, *SAMPLED]
    assert temper(*chat, *drafter, input="a\nb\n/clear\nc\n").stdout == temper(*chat, input="a\nb\n/clear\nc\n").stdout


@pytest.mark.every_backend
def test_vocabularies_may_be_padded_differently(reply, with_vocabulary):
    small, large = with_vocabulary(1024), with_vocabulary(1536)
    for model, draft, bias in [(small, large, 1023), (large, small, 1535)]:
        flags = [*SAMPLED, "--top-k", 0, "--repeat-penalty", 1.1, "-l", f"{bias}+5"]
        plain = reply(model, *flags, n=100)["tokens"]
        assert max(plain) >= 1000
        assert reply(model, *flags, "-md", draft, "--spec-draft-n-min", 1, n=100)["tokens"] == plain


def test_another_vocabulary_is_refused(temper, command, with_vocabulary):
    other = with_vocabulary(1024, {700: "odd\none", 800: "another"})
    cause = temper.error(*command(with_vocabulary(1024)), "-md", other)
    assert "vocabulary" in cause and "token 700" in cause and r"odd\none" in cause


def test_a_damaged_draft_is_refused(temper, command, synth_model, tmp_path):
    model = synth_model("tiny-llama", "Q8_0")
    damaged = {
        "truncated": model.read_bytes()[:-1000],
        "Git LFS": b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 123\n",
        "HTML": b"<!DOCTYPE html>\n<html><body>Not found</body></html>\n",
    }
    for what, content in damaged.items():
        (tmp_path / "draft.gguf").write_bytes(content)
        cause = temper.error(*command(model), "-md", tmp_path / "draft.gguf")
        assert what in cause and "draft.gguf" in cause


def test_flags_that_disagree(temper, command, synth_model):
    model = synth_model("tiny-llama", "Q8_0")
    for flags, words in [
        (["--spec-type", "draft-simple"], "-md"),
        (["--spec-type", "ngram-simple", "-md", model], "-md"),
        (["--spec-type", "eagle"], "ngram-simple"),
        (["-md", model, "--spec-draft-n-min", 3, "--spec-draft-n-max", 2], "n-max"),
    ]:
        assert words in temper.error(*command(model), *flags, status=2)


def test_bounds(reply, synth_model):
    model = synth_model("tiny-llama", "Q8_0")
    assert reply(model, "-md", model, "--spec-draft-n-max", 0, n=21)["timings"]["draft_n"] == 0
    assert reply(model, "-md", model, *FOUR_DRAFTS, n=21)["timings"]["draft_n"] == 16


def test_bench_prints_a_row_for_each_cache_type_and_context(temper, device, synth_model, tmp_path):
    model = synth_model("tiny-llama", "Q8_0")
    (tmp_path / "prompt").write_text("0123456789")
    bench = ["bench", "-m", model, "--device", device, "-t", 1, "-n", 9, "-r", 1, "-f", tmp_path / "prompt"]
    rows = json.loads(temper(*bench, "-md", model, "--spec-draft-n-min", 2, "-d", "0,70", "-o", "json").stdout)
    assert [(row["kv_type"], row["n_depth"]) for row in rows] == [("f16", 10), ("f16", 70), ("q4_0", 10), ("q4_0", 70)]
    assert all(row["draft"] == model.name and row["draft_n_accepted"] > 0 and row["draft_ms"] > 0 for row in rows)
    table = temper(*bench, "--spec-type", "ngram-simple", "-d", 20, "-ctk", "f16", "-npl", 2).stdout.splitlines()
    assert len(table) == 3 and "| ngram-simple | f16 | 20 | 2 |" in table[2]
