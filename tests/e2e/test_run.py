"""The run and bench commands, and what all commands share."""

import json
import os
import pty
import select
import signal
import subprocess
import sys

import pytest


@pytest.fixture
def command(device, synth_model):
    return ["run", "-m", synth_model("tiny-llama"), "--device", device]


@pytest.fixture
def reply(temper, command):
    return lambda *flags: json.loads(temper(*command, "--json", "--ignore-eos", "-n", 24, *flags).stdout)


def test_real_model_answers(temper, device, real_model):
    question = ["-p", "What is the capital of France?"]
    result = temper("run", "-m", real_model, "--device", device, *question, "--temp", 0, "-n", 64, "--json")
    answer = json.loads(result.stdout)
    assert "Paris" in answer["text"]
    assert answer["tokens"][-1] == 2  # <|im_end|>
    assert answer["timings"]["predicted_n"] == len(answer["tokens"])


def test_greedy_tokens_are_the_largest_logits(reply, logits, synth_model):
    tokens = reply("--raw", "-p", "A", "--temp", 0)["tokens"]
    rows = logits(synth_model("tiny-llama"), [ord("A"), *tokens[:-1]], "--decode")
    rows[:, [256, 258]] = -float("inf")  # --ignore-eos
    assert rows.argmax(axis=1).tolist() == tokens


def test_seed(reply):
    first, again, other = (reply("-p", "hello", "--seed", seed)["tokens"] for seed in (1, 1, 2))
    assert first == again != other
    assert reply("-p", "hello", "--top-k", 1)["tokens"] == reply("-p", "hello", "--temp", 0)["tokens"]


def test_bias_and_penalties(reply):
    favoured = ["-p", "hello", "--temp", 0, "-l", "65+100"]
    assert reply(*favoured)["text"] == "A" * 24
    assert reply(*favoured, "--frequency-penalty", 40)["tokens"].count(65) == 3
    assert reply(*favoured, "--presence-penalty", 200, "--repeat-last-n", 5)["tokens"][::6] == [65] * 4
    assert reply(*favoured, "--presence-penalty", 200, "--repeat-last-n", 5)["tokens"].count(65) == 4
    assert 65 not in reply(*favoured, "-l", "65-inf")["tokens"]


def test_the_end_token_ends_a_reply_unless_ignored(temper, command, reply):
    assert json.loads(temper(*command, "--json", "-p", "hi", "-l", "258+100").stdout)["tokens"] == [258]
    assert 258 not in reply("-p", "hi", "-l", "258+100")["tokens"]


def test_streamed_text_and_stop_strings(temper, command, reply):
    flags = ["-p", "hello", "--seed", 3]
    text = reply(*flags)["text"]
    assert temper(*command, *flags, "--ignore-eos", "-n", 24).stdout == text + "\n"
    stop = next(text[i : i + 4] for i in range(5, len(text)) if text[i : i + 4].isalpha())
    assert reply(*flags, "-r", "never said", "-r", stop)["text"] == text[: text.index(stop)]


def test_prompts_saved_on_windows(temper, command, reply, tmp_path):
    clean = reply("-p", "one\ntwo", "--temp", 0)["tokens"]
    path = tmp_path / "prompt"
    path.write_bytes("one\r\ntwo\r\n".encode("utf-8-sig"))
    assert reply("-f", path, "--temp", 0)["tokens"] == clean
    piped = temper(*command, "--json", "--ignore-eos", "-n", 24, "--temp", 0, input="one\r\n".encode("utf-8-sig"))
    assert json.loads(piped.stdout)["tokens"] == reply("-p", "one", "--temp", 0)["tokens"]
    path.write_bytes("one".encode("utf-16"))
    assert "UTF-16" in temper.error(*command, "-f", path)
    assert "UTF-16" in temper.error(*command, input=path.read_bytes())


def test_prompt_from_a_file_and_prompts_that_look_like_flags(reply, tmp_path):
    (tmp_path / "prompt").write_text("-ngl [a,b]\n")
    assert reply("-f", tmp_path / "prompt", "--temp", 0)["tokens"] == reply("-p", "-ngl [a,b]", "--temp", 0)["tokens"]


def test_the_context_bounds_prompt_and_reply(temper, command):
    assert "exceeds the available context size" in temper.error(*command, "--raw", "-p", "A" * 11, "-c", 10)
    assert "the prompt is empty" in temper.error(*command, "--raw", "-p", "")
    result = temper(*command, "--raw", "-p", "AAAA", "-c", 10, "--ignore-eos", "--json")
    assert len(json.loads(result.stdout)["tokens"]) == 7
    assert "context of 10 tokens is full" in result.stderr
    assert json.loads(temper(*command, "-p", "A", "-n", 0, "--json").stdout)["tokens"] == []


def test_chat_keeps_its_cache_between_turns(temper, command):
    lines = temper(*command, "--json", "-n", 4, "-l", "65+100", input="ONE\nTWO\n/clear\nSIX\n").stdout.splitlines()
    first, second, third = (json.loads(line)["timings"] for line in lines)
    assert second["cache_n"] == first["prompt_n"] + 3
    assert third["cache_n"] + third["prompt_n"] == first["prompt_n"]


def test_chat_at_a_terminal_edits_and_recalls_lines(temper, command, reply):
    ours, theirs = pty.openpty()
    arguments = [temper.path, *map(str, command), "--json", "--temp", "0", "-n", "24", "--ignore-eos"]
    options = {"stdin": theirs, "stderr": theirs, "stdout": subprocess.PIPE, "env": os.environ | {"TERM": "xterm"}}
    with subprocess.Popen(arguments, **options) as process:
        try:
            # "héllo" with its first letter typed last; then the same line, recalled.
            for keys in ("éllo\x01h\n", "/clear\n", "\x10\x10\n", "/exit\n"):
                shown = b""
                while not shown.endswith(b"> "):
                    assert select.select([ours], [], [], 60)[0], shown
                    shown += os.read(ours, 4096)
                os.write(ours, keys.encode())
            lines = process.communicate(timeout=60)[0].splitlines()
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)
    assert process.returncode == 0
    assert [json.loads(line)["tokens"] for line in lines] == [reply("-p", "héllo", "--temp", 0)["tokens"]] * 2


@pytest.mark.parametrize(("how", "cause"), [("close", "cannot write the output"), ("interrupt", "interrupted")])
def test_a_closed_pipe_or_ctrl_c_is_status_1(how, cause, temper, command):
    arguments = [temper.path, *map(str, command), "-p", "hi", "--ignore-eos"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.read(1)
        if how == "close":
            process.stdout.close()
        else:
            process.send_signal(signal.SIGINT)
        assert cause in process.stderr.read().decode().splitlines()[-1]
    assert process.returncode == 1


def test_ctrl_c_between_piped_turns_is_status_1(temper, command):
    arguments = [temper.path, *map(str, command), "-n", "2", "--json"]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdin.write(b"hi\nhalf a line")
        process.stdin.flush()
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert "interrupted" in process.communicate()[1].decode().splitlines()[-1]
    assert process.returncode == 1


def test_llama_cpp_flags(reply):
    plain = reply("-p", "hi", "--temp", 0)["tokens"]
    for flags in (["-fa"], ["-fa", "on", "-ngl", 99], ["-fa", "-ctk", "f16", "-b", 2048, "--ctx-size=256"]):
        assert reply(*flags, "-p", "hi", "--temp", 0)["tokens"] == plain


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["frobnicate"], "no command 'frobnicate'"),
        (["run", "-pp", "x"], "no flag -pp"),
        (["run", "-n"], "-n needs a value"),
        (["run", "-n", "many"], "'many' is not a whole number"),
        (["run", "--top-p", "2"], "--top-p"),
        (["run", "--temp", "nan"], "--temp"),
        (["run", "-ctk", "q3_k"], "f16|bf16|q8_0"),
        (["run", "-l", "7"], "TOKEN+BIAS"),
        (["run", "--raw"], "--raw needs a prompt"),
        (["bench"], "-m or -hf"),
        (["bench", "-p", "1,,2"], "-p"),
        (["logits", "-m", "x", "-o", "y"], "--tokens"),
    ],
)
def test_wrong_usage_is_status_2(arguments, cause, temper):
    assert cause in temper.error(*arguments, status=2)


def test_devices(temper):
    assert "cpu" in [device["id"] for device in json.loads(temper("devices", "--json").stdout)]


def test_bench_rows(temper, device, synth_model):
    flags = ["-p", "8,70", "-n", 4, "-d", "0,65", "-npl", "1,3", "-r", 2, "-o", "json"]
    rows = json.loads(temper("bench", "-m", synth_model("tiny-qwen3", "Q8_0"), "--device", device, *flags).stdout)
    assert [(row["n_depth"], row["n_parallel"], row["n_prompt"], row["n_gen"]) for row in rows] == [
        (depth, sequences, *work) for depth in (0, 65) for sequences in (1, 3) for work in ((8, 0), (70, 0), (0, 4))
    ]
    assert all(row["avg_ts"] > 0 and row["stddev_ts"] >= 0 and row["limit_share"] > 0 for row in rows)


@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss is read as Linux gives it")
def test_peak_resident_size(temper, synth_model):
    """The model is large enough that a second copy of its weights, or its whole default context, would not pass."""
    model = synth_model("qwen3-0.6b", "Q8_0")
    # A process inherits its parent's peak, so a small one stands between.
    measure = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True); "
    measure += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    arguments = [temper.path, "run", "-m", model, "--device", "cpu", "-t", "1", "--raw", "-p", "A" * 512, "-n", "4"]
    output = subprocess.run([sys.executable, "-c", measure, *arguments], capture_output=True, check=True).stdout
    peak, weights, cache = int(output.split()[-1]) * 1024, model.stat().st_size, 516 * 28 * 2 * 8 * 128 * 2
    print(f"peak {peak / 1e6:.0f} MB, weights {weights / 1e6:.0f} MB, cache {cache / 1e6:.0f} MB")
    assert peak <= (weights + cache) * 1.1 + 300e6
