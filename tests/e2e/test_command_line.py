"""The commands and flags that scripts rely on, and what all commands have in common."""

import re
import shutil

import pytest

MODEL = "-m -hf -t -ngl -fa -ctk -ctv -ot -ts -cmoe -ncmoe --lora --lora-scaled --no-mmap --device -b -ub --no-warmup"
DRAFTS = "-md --spec-type --spec-draft-n-min --spec-draft-n-max"
SAMPLING = "-n --temp --top-k --top-p --min-p --seed --ignore-eos"
FLAGS = {
    "run": f"{MODEL} {DRAFTS} {SAMPLING} -c -p -f --raw --json",
    "serve": f"{MODEL} {DRAFTS} {SAMPLING} -c -np --host --port --api-key",
    "tokenize": "-m -hf -f --no-bos --no-parse-special",
    "template": "-m -hf -f --chat-template-file",
    "logits": f"{MODEL} -c --tokens -o",
    "perplexity": f"{MODEL} -c -f --kl-divergence-base --kl-divergence",
    "bench": f"{MODEL} {DRAFTS} -p -n -d -npl -r -o",
    "bench-ops": "--device --op -o",
    "check": "--device --op --quick -m",
    "tune sweep": "--device -m -o",
    "tune pool": "-o",
    "tune eval": "--tables",
    "tune cliffs": "--device",
    "tune report": "-o",
    "convert": "--type",
    "inspect": "--json",
    "devices": "--json",
}


@pytest.mark.parametrize("command", FLAGS)
def test_a_command_keeps_its_flags(command, temper):
    lines = temper(*command.split(), "--help").stdout.splitlines()
    offered = {name for line in lines if (names := re.match(r" +(-\S+)", line)) for name in names[1].split(",")}
    assert {"-v", *FLAGS[command].split()} <= offered
    assert "--no-such-flag" in temper.error(*command.split(), "--no-such-flag", status=2)


def test_spellings_of_llama_cpp(temper, synth_model):
    run = ["run", "-m", synth_model("tiny-llama"), "-p", "hello", "-n", 4, "--temp", 0, "-t", 1, "--device", "none"]
    expected = temper(*run).stdout
    for flags in (["-fa"], ["-fa", "on", "--no-mmap"], ["-fa", "--no-warmup", "-ngl", 99, "-b", 2048, "-ub", 512]):
        assert temper(*run, *flags).stdout == expected


def test_no_output_replaces_the_model(temper, synth_model, tmp_path):
    model, link, text = (
        shutil.copy(synth_model("tiny-llama"), tmp_path / "m.gguf"),
        tmp_path / "link",
        tmp_path / "text",
    )
    link.symlink_to(model)
    text.write_text("0123456789" * 10)
    for command in (
        ["convert", link, model],
        ["logits", "-m", link, "--tokens", 1, "-o", model],
        ["perplexity", "-m", link, "-f", text, "-c", 16, "--kl-divergence-base", model],
    ):
        assert "the model being read" in temper.error(*command)
    assert model.read_bytes() == synth_model("tiny-llama").read_bytes()


def test_no_output_replaces_the_weights_of_a_folder(temper, real_model, tmp_path):
    folder = shutil.copytree(real_model, tmp_path / "model")
    assert "the model being read" in temper.error("convert", folder, folder / "model.safetensors")


def test_check_refuses_what_a_model_would_ignore(temper, synth_model):
    for flags in (["--op", "norm"], ["--filter", "rows=1"], ["--shard", "1/2"]):
        assert flags[0] in temper.error("check", "-m", synth_model("tiny-llama"), *flags, status=2)
