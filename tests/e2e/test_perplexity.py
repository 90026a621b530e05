"""Perplexity against llama.cpp, and KL divergence against NumPy."""

import json
import random
import re
import string
import subprocess

import numpy as np
import pytest


def figure(text, name):
    return float(re.search(rf"{name} = ([0-9.]+)", text)[1])


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    path = tmp_path_factory.mktemp("perplexity") / "text.txt"
    letters = random.Random(0).choices(string.ascii_lowercase + "   ,\n", k=1200)
    path.write_text("<|im_end|>" + "".join(letters) + "\n")
    return path


@pytest.fixture
def perplexity(temper, device):
    return lambda model, *flags: temper("perplexity", "-m", model, "--device", device, *flags).stdout


@pytest.mark.parametrize("adds_bos", [False, True])
def test_perplexity_equals_llama_cpps(adds_bos, perplexity, llama_cpp, synth, text, tmp_path):
    shape, model = synth.SHAPES["tiny-llama"], tmp_path / "model.gguf"
    metadata = {"general.architecture": "llama"} | synth.model_metadata(shape) | synth.tokenizer_metadata(shape.vocab)
    metadata["tokenizer.ggml.add_bos_token"] = adds_bos
    synth.write_gguf(model, metadata, list(synth.model_tensors(shape, "F32", 1.0)), seed=0)
    flags = ["-f", text, "-c", "32", "--chunks", "9"]
    oracle = [llama_cpp / "bin" / "llama-perplexity", "-m", model, *flags, "-b", "32", "-t", "1", "-fa", "off"]
    for _ in range(10):  # On a busy machine it can exit before its logger has printed the last lines.
        theirs = subprocess.run(oracle, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=True).stdout
        if "PPL = " in theirs:
            break
    ours = perplexity(model, *flags)
    assert figure(ours, "PPL") == pytest.approx(figure(theirs, "PPL"), rel=1e-3)


def test_kl_divergence(temper, perplexity, logits, synth_model, text, tmp_path):
    model, saved, flags = synth_model("tiny-llama"), tmp_path / "base", ["-ctk", "q4_0", "-ctv", "q4_0"]
    base = perplexity(model, "-f", text, "-c", 300, "--chunks", 1, "--kl-divergence-base", saved)
    same = perplexity(model, "--kl-divergence-base", saved, "--kl-divergence")
    assert figure(same, "Maximum KLD") < 1e-6
    assert figure(same, "Same top token") == 100
    assert figure(same, "Base PPL") == figure(base, "PPL")

    def log_probabilities(*options):
        rows = logits(model, tokens[:300], *options)[150:299].astype(np.float64)
        return rows - np.log(np.exp(rows).sum(axis=1, keepdims=True))

    tokens = json.loads(temper("tokenize", "-m", model, "-f", text, "--no-parse-special").stdout)
    p, q = log_probabilities(), log_probabilities(*flags)
    other = perplexity(model, "-f", text, "--kl-divergence-base", saved, "--kl-divergence", *flags)
    assert figure(other, "Mean KLD") == pytest.approx((np.exp(p) * (p - q)).sum(axis=1).mean(), rel=1e-2)


def test_a_saved_run_that_does_not_fit_is_refused(temper, device, perplexity, synth_model, text, tmp_path):
    model, saved, other_text = synth_model("tiny-llama"), tmp_path / "base", tmp_path / "other.txt"
    perplexity(model, "-f", text, "-c", 16, "--chunks", 2, "--kl-divergence-base", saved)
    compare = ["perplexity", "-m", model, "--device", device, "--kl-divergence", "--kl-divergence-base", saved]
    other_text.write_text("X" * 100)
    assert "-c 16" in temper.error(*compare, "-c", 32)
    assert "other tokens" in temper.error(*compare, "-f", other_text)
    assert "fewer than one chunk" in temper.error("perplexity", "-m", model, "--device", device, "-f", other_text)

    whole = saved.read_bytes()
    for contents, cause in [
        (whole[:-1], "truncated"),
        (whole[:10], "truncated"),
        (whole[:8] + b"\x02" + whole[9:], "version 2"),
        (b"_logits_" + whole[8:], "not saved by temper"),
    ]:
        saved.write_bytes(contents)
        assert cause in temper.error(*compare)
