"""`temper tokenize` against published ids, `tokenizers` and llama.cpp."""

import json
import random
import re
import subprocess

import pytest

CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|"
SPACES = r"|\s*[\r\n]+|\s+(?!\S)|\s+"
UPPER, LOWER, LEAD = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]", r"[^\r\n\p{L}\p{N}]?"
SPLITS = {
    "llama-bpe": [CONTRACTIONS + LEAD + r"\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*" + SPACES],
    "qwen2": [CONTRACTIONS + LEAD + r"\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*" + SPACES],
    "qwen35": [CONTRACTIONS + LEAD + r"[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*" + SPACES],
    "tekken": [f"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*" + r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*" + SPACES],
    "deepseek-coder": ["[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+", r"\p{N}"],
    "deepseek-v3": [
        r"\p{N}{1,3}",
        "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
        r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
        r"| ?[\p{P}\p{S}]+[\r\n]*" + SPACES,
    ],
}
GGUF_NAMES = (
    "default falcon gpt-2 smollm llama3 dbrx deepseek-r1-qwen qwen35 tekken deepseek-llm deepseek-coder deepseek-v3"
)

WORDS = """
The quick fox isn't I'LL we've O'Neil's camelCase HTTPServer snake_case naïve Straße ǅ İ
Привет МИР Ελληνικά مرحبا שָׁלוֹם नमस्ते สวัสดี 你好，世界。 こんにちは カタカナ 한국어 Tiếng
3 42 1234567 3.14 ٣٤ Ⅷ ½ x² $5 ... -> != </a> /* // `q` «» — … ▁ 😀 👩‍💻 🇫🇷 <|im_end|> <think> <|im
"""
FRAGMENTS = [
    *WORDS.split(),
    *["e\u0301", "\u1112\u1161\u11ab", "a\u0323\u0307", "\u212b", "def f(x):\n    return {'k': [x]}\n", "#include <v>"],
    *[" ", " ", " ", " ", " ", " ", "  ", "     ", "\t", "\n", "\n\n", "\r\n", " \n ", "\u00a0", "\u3000", "\u2028"],
    *["\x00", "\x04", "\x0b", "\x1c", "\x7f", "\x85", "\u180e", "\u200b", "\ufeff", "\ufffd"],
]
BLOCKS = [(0x20, 0x250), (0x300, 0x530), (0x900, 0x970), (0x2000, 0x2070), (0x3041, 0x3100), (0x4E00, 0x9FA5)]


def mixed_text(size, seed=0):
    """Scripts, code and white space, run together so that every kind of character meets every other."""
    rng = random.Random(seed)
    parts, total = ["A"], 0
    while total < size:
        parts.append(rng.choice(FRAGMENTS) if rng.random() < 0.85 else chr(rng.randrange(*rng.choice(BLOCKS))))
        total += len(parts[-1].encode())
    return "".join(parts)


@pytest.fixture
def tokenize(temper, tmp_path):
    def run(model, text, *flags):
        (tmp_path / "some tëxt").write_bytes(text.encode())
        return json.loads(temper("tokenize", "-m", model, "-f", tmp_path / "some tëxt", *flags).stdout)

    return run


@pytest.fixture(scope="module")
def hf():
    return pytest.importorskip("tokenizers")


def train(hf, pre_tokenizer, **options):
    """With no splitting into words, merges cross every kind of boundary, so a wrong split changes the ids."""
    tokenizer = hf.Tokenizer(hf.models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizer
    text = mixed_text(100_000, seed=1).replace("<|im_end|>", "").replace("<think>", "")
    trainer = hf.trainers.BpeTrainer(vocab_size=5000, max_token_length=12, show_progress=False, **options)
    tokenizer.train_from_iterator((text[i : i + 40] for i in range(0, len(text), 40)), trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return model["vocab"], [tuple(merge) for merge in model["merges"]]


@pytest.fixture(scope="module")
def byte_pairs(hf):
    byte_level = hf.pre_tokenizers.ByteLevel
    return train(hf, byte_level(add_prefix_space=False, use_regex=False), initial_alphabet=byte_level.alphabet())


@pytest.fixture(scope="module")
def sentence_pieces(hf):
    """As `transformers` converts SentencePiece: every way to cut a piece in two is a merge, in the pieces' order."""
    trained, _ = train(hf, hf.pre_tokenizers.Metaspace(split=False))
    pieces = sorted(trained, key=trained.get)
    vocab = {piece: id for id, piece in enumerate(["<unk>", *(f"<0x{byte:02X}>" for byte in range(256)), *pieces])}
    cuts = ((piece[:at], piece[at:]) for piece in pieces for at in range(1, len(piece)))
    return vocab, [(left, right) for left, right in cuts if left in vocab and right in vocab]


def byte_pair_tokenizer(hf, byte_pairs, patterns, ignore_merges=False):
    tokenizer = hf.Tokenizer(hf.models.BPE(*byte_pairs, ignore_merges=ignore_merges))
    steps = [hf.pre_tokenizers.Split(hf.Regex(pattern), "isolated") for pattern in patterns]
    steps.append(hf.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False))
    tokenizer.pre_tokenizer = hf.pre_tokenizers.Sequence(steps)
    return tokenizer


@pytest.mark.parametrize("name", ["gpt-2", "llama-spm", "deepseek-coder"])
def test_public_vocabularies(tokenize, shared, name):
    model = shared / "data" / "tokenizers" / f"ggml-vocab-{name}.gguf"
    texts = model.with_suffix(".gguf.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    lines = model.with_suffix(".gguf.out").read_text().split("\n")[:-1]
    assert len(texts) > 40
    for text, line in zip(texts, lines, strict=True):
        assert tokenize(model, text, "--no-bos", "--no-parse-special") == [int(id) for id in line.split()], text


def test_the_real_model_on_a_megabyte(tokenize, hf, real_model):
    text = mixed_text(1_000_000)
    assert tokenize(real_model, text) == hf.Tokenizer.from_file(str(real_model / "tokenizer.json")).encode(text).ids


@pytest.mark.parametrize("character", ["a", " ", "\n"])
def test_a_long_run(tokenize, hf, real_model, character):
    text = character * 131_072
    assert tokenize(real_model, text) == hf.Tokenizer.from_file(str(real_model / "tokenizer.json")).encode(text).ids


@pytest.mark.parametrize("name", SPLITS)
def test_pre_tokenizers_of_folders(tokenize, hf, byte_pairs, tmp_path, name):
    tokenizer = byte_pair_tokenizer(hf, byte_pairs, SPLITS[name], ignore_merges=name in ("llama-bpe", "tekken"))
    tokenizer.add_special_tokens(["<|im_end|>", "<s>"])
    tokenizer.add_tokens(["<think>"])
    if name.startswith("qwen"):
        tokenizer.normalizer = hf.normalizers.NFC()
    else:
        bos = ("<s>", tokenizer.token_to_id("<s>"))
        tokenizer.post_processor = hf.processors.TemplateProcessing("<s> $A", special_tokens=[bos])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    text = mixed_text(60_000)
    assert tokenize(tmp_path, text) == tokenizer.encode(text).ids
    tokenizer.encode_special_tokens = True
    plain = tokenizer.encode(text, add_special_tokens=False).ids
    assert tokenize(tmp_path, text, "--no-bos", "--no-parse-special") == plain


@pytest.mark.parametrize("option", ["lstrip", "rstrip", "single_word"])
def test_options_of_added_tokens(tokenize, hf, byte_pairs, tmp_path, option):
    tokenizer = byte_pair_tokenizer(hf, byte_pairs, SPLITS["qwen2"])
    tokenizer.add_special_tokens([hf.AddedToken("<|im_end|>", **{option: True})])
    tokenizer.add_tokens([hf.AddedToken("<think>", lstrip=True, rstrip=True), "<plain>"])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    sides = ["", " ", "a", "é \n\u3000", "\u3000 7", "_", ".", "\x1c", " <think> ", " <plain> "]
    text = "".join(f"{before}<|im_end|>{after}" for before in sides for after in sides)
    assert tokenize(tmp_path, text) == tokenizer.encode(text).ids


@pytest.mark.parametrize("scheme", ["legacy", "first", "never"])
def test_sentencepiece_folders(tokenize, hf, sentence_pieces, tmp_path, scheme):
    tokenizer = hf.Tokenizer(hf.models.BPE(*sentence_pieces, unk_token="<unk>", byte_fallback=True))
    if scheme == "legacy":
        tokenizer.normalizer = hf.normalizers.Sequence([hf.normalizers.Prepend("▁"), hf.normalizers.Replace(" ", "▁")])
    else:
        tokenizer.pre_tokenizer = hf.pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>", "<|im_end|>"])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    for text in (mixed_text(30_000), " a</s> b", "<s>a"):
        assert tokenize(tmp_path, text) == tokenizer.encode(text).ids


def write_vocabulary(path, byte_pairs, pre):
    writer = pytest.importorskip("gguf").GGUFWriter(path, "llama")
    vocab, merges = byte_pairs
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre)
    writer.add_token_list([*sorted(vocab, key=vocab.get), "<|im_end|>", "<think>"])
    writer.add_token_types([1] * len(vocab) + [3, 4])
    writer.add_token_merges([" ".join(merge) for merge in merges])
    writer.add_bos_token_id(len(vocab))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


def llama_cpp_ids(llama_cpp, model, text, folder):
    (folder / "text").write_bytes(text.encode())
    command = [llama_cpp / "bin" / "llama-tokenize", "-m", model, "-f", folder / "text", "--ids", "--no-escape"]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout.splitlines()[-1])


@pytest.mark.parametrize("name", GGUF_NAMES.split())
def test_pre_tokenizers_of_gguf_files(tokenize, llama_cpp, byte_pairs, tmp_path, name):
    model = write_vocabulary(tmp_path / "vocab.gguf", byte_pairs, name)
    text = mixed_text(20_000) + "."
    if name == "tekken":  # llama.cpp knows the case of ASCII letters only; the folder test covers the rest.
        text = text.encode("ascii", "ignore").decode()
    if name in ("deepseek-llm", "deepseek-coder"):  # Unlike `tokenizers`, it keeps white space out of their ranges.
        text = re.sub("[\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]", " ", text)
    assert tokenize(model, text) == llama_cpp_ids(llama_cpp, model, text, tmp_path)


def test_sentencepiece_with_control_tokens(tokenize, llama_cpp, shared, tmp_path):
    model = shared / "data" / "tokenizers" / "ggml-vocab-llama-spm.gguf"
    text = mixed_text(20_000).replace("<|im_end|>", "</s>") + "."
    assert tokenize(model, text) == llama_cpp_ids(llama_cpp, model, text, tmp_path)


def test_an_unknown_pre_tokenizer_is_refused(temper, hf, byte_pairs, tmp_path):
    model = write_vocabulary(tmp_path / "vocab.gguf", byte_pairs, "new-model")
    cause = temper.error("tokenize", "-m", model, "-f", __file__)
    assert "'new-model'" in cause and "llama-bpe" in cause
    byte_pair_tokenizer(hf, byte_pairs, [r"\w+"]).save(str(tmp_path / "tokenizer.json"))
    assert r"\w+" in temper.error("tokenize", "-m", tmp_path, "-f", __file__)
