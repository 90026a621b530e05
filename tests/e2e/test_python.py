"""The Python package, as it lies in build/python."""

import json
import os
import re
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import temper as package
from temper import InvalidArgument, Model

HELLO = [{"role": "user", "content": "Hello"}]
SEEDED = {"max_tokens": 24, "seed": 1, "ignore_eos": True}


@pytest.fixture(scope="module")
def path(synth_model):
    return synth_model("tiny-llama")


@pytest.fixture(scope="module")
def model(path, device):
    with Model(path, device=device, context=1024) as model:
        yield model


@pytest.fixture
def python(path, device):
    """python(code) starts an interpreter in which `endless` is a stream that holds `model` for hours."""
    start = f"""
        import os, signal, sys, threading, temper
        signal.signal(signal.SIGINT, signal.default_int_handler)
        model = temper.Model({str(path)!r}, device={device!r}, context=500_000, parallel=1, threads=1)
        endless = model.generate("x", ignore_eos=True)
    """
    children = []

    def run(code):
        env = os.environ | {"PYTHONPATH": str(Path(package.__file__).parents[1])}
        command = [sys.executable, "-uc", textwrap.dedent(start) + textwrap.dedent(code)]
        children.append(subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True))
        return children[-1]

    yield run
    for child in children:
        child.kill()
        child.communicate()


def output_of(child):
    output = child.communicate(timeout=300)[0]
    assert child.returncode == 0
    return output


def test_the_real_model_tokenizes_and_answers(real_model, device):
    tokenizer = pytest.importorskip("tokenizers").Tokenizer.from_file(str(real_model / "tokenizer.json"))
    with Model(real_model, device=device, context=256) as model:
        text = "Naïve café, 12345 😀\n"
        assert model.tokenize(text) == tokenizer.encode(text).ids
        assert model.detokenize(np.array(model.tokenize(text))) == text
        stream = model.chat([{"role": "user", "content": "What is the capital of France?"}], temperature=0)
        pieces = list(stream)
    assert len(pieces) > 1 and "Paris" in "".join(pieces)
    assert (stream.reply.text, stream.reply.finish) == ("".join(pieces), "end_token")


@pytest.mark.parametrize(
    ("options", "flags"),
    [
        ({}, []),
        ({"temperature": 1.5, "top_k": 5}, ["--temp", 1.5, "--top-k", 5]),
        ({"top_p": 0.3}, ["--top-p", 0.3]),
        ({"min_p": 0.6}, ["--min-p", 0.6]),
        ({"repeat_penalty": 0.5, "repeat_last_n": 4}, ["--repeat-penalty", 0.5, "--repeat-last-n", 4]),
        ({"frequency_penalty": -1, "presence_penalty": -2}, ["--frequency-penalty=-1", "--presence-penalty=-2"]),
        ({"stop": "e"}, ["-r", "e"]),
    ],
)
def test_options_mean_what_the_flags_do(options, flags, model, temper, path, device):
    command = ["run", "-m", path, "--device", device, "-p", "Hello", "--json", "-n", 24, "-s", 1, "--ignore-eos"]
    expected = json.loads(temper(*command, *flags).stdout)
    reply = model.chat(HELLO, **SEEDED, **options).read()
    assert (reply.text, reply.tokens) == (expected["text"], expected["tokens"])
    assert not options or reply.tokens != model.chat(HELLO, **SEEDED).read().tokens


def test_adapters_are_scaled_for_each_request(model, synth_model, temper, path, device):
    adapter = synth_model("tiny-llama", "F16", "--lora-rank", 8)
    flags = ["--raw", "-p", "x", "--json", "-n", 24, "-s", 1, "--ignore-eos", "--lora-scaled", f"{adapter}:4"]
    expected = json.loads(temper("run", "-m", path, "--device", device, *flags).stdout)["tokens"]
    plain = model.generate("x", **SEEDED).read().tokens
    assert expected != plain
    with Model(path, device=device, context=256, adapters=[adapter, (adapter, 4)]) as adapted:
        streams = [adapted.generate("x", **SEEDED, adapter_scales=scales) for scales in ([0, 0], [4, 0], [1, 4], None)]
        off, scaled, both, as_opened = (stream.read().tokens for stream in streams)
    assert (off, scaled, both) == (plain, expected, as_opened)


def test_a_draft_and_a_recurrent_model(synth_model, path, device):
    target = synth_model("tiny-qwen35")
    plain = Model(target, device=device, context=256).generate("x", **SEEDED).read()
    model = Model(target, device=device, context=256, draft=path, min_draft=1, max_draft=3)
    drafted = model.generate("x", **SEEDED).read()
    assert drafted.tokens == plain.tokens and drafted.drafted_tokens > 0


def test_tools_and_keywords_reach_the_template(path, device):
    source = "{{ tools[0].function.name }} {{ mood }} {{ messages[0].content }}"
    with Model(path, device=device, context=64, chat_template=source) as model:
        tools = [{"type": "function", "function": {"name": "look"}}]
        prompt = model.tokenize_chat(HELLO, tools=tools, chat_template_kwargs={"mood": "gai"})
        assert model.detokenize(prompt) == "look gai Hello"


@pytest.mark.parametrize(
    ("call", "kind", "cause"),
    [
        (lambda model: Model("absent.gguf"), package.Error, "absent.gguf"),
        (lambda model: Model("x", context="big"), TypeError, "context cannot be 'big'"),
        (lambda model: Model("x", adapters="a.gguf"), TypeError, "list"),
        (lambda model: Model("x", chat_template="mine.jinja"), InvalidArgument, "mine.jinja.*source"),
        (lambda model: model.chat([{"role": "user", "content": b"x"}]), TypeError, "cannot hold b'x'"),
        (lambda model: model.generate("x", temprature=1), TypeError, "no option temprature"),
        (lambda model: model.generate("x", top_k=2**40), TypeError, "top_k"),
        (lambda model: model.generate("x", top_p=2), ValueError, "top-p is 2"),
        (lambda model: model.generate(b"x"), TypeError, "bytes"),
        (lambda model: model.generate([2**40]), InvalidArgument, "no token"),
        (lambda model: model.tokenize("\ud800"), ValueError, "surrogate"),
        (lambda model: model.chat("Hello"), InvalidArgument, "messages"),
    ],
)
def test_errors_name_their_cause(call, kind, cause, model):
    with pytest.raises(kind, match=cause):
        call(model)


def test_a_context_that_cannot_fit_is_a_memory_error(path, device):
    with pytest.raises(MemoryError):
        Model(path, device=device, context=2**30)


def test_a_stream_outlives_its_closed_model(path, device):
    with Model(path, device=device, context=64) as model:
        stream = model.generate("x", **SEEDED)
    assert len(stream.read().tokens) == 24
    with pytest.raises(InvalidArgument, match="closed"):
        model.tokenize("x")


def test_threads_share_a_model(model):
    def ask(seed):
        return model.generate("x", **SEEDED | {"seed": seed}).read().tokens

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(ask, range(12))) == list(map(ask, range(12)))


def test_a_reader_that_waits_does_not_hold_the_gil(python):
    code = """
        sys.setswitchinterval(1e6)
        waiting, reading = model.generate("y", max_tokens=3, ignore_eos=True), threading.Event()
        reader = threading.Thread(target=lambda: (reading.set(), print(waiting.read().finish)))
        reader.start()
        reading.wait()
        del endless
        reader.join()
    """
    assert output_of(python(code)) == "max_tokens\n"


def test_ctrl_c_cancels_a_stream_that_has_no_token_yet(python):
    child = python("""
        sys.setswitchinterval(1e6)  # So the other thread speaks only once this one is waiting.
        waiting, reading = model.generate("y"), threading.Event()
        threading.Thread(target=lambda: (reading.wait(), print("waiting"))).start()
        try:
            reading.set()
            next(waiting)
        except KeyboardInterrupt:
            endless.cancel()
            print(waiting.read().finish, model.generate("z", max_tokens=2, ignore_eos=True).read().finish)
    """)
    assert child.stdout.readline() == "waiting\n"
    child.send_signal(signal.SIGINT)
    assert output_of(child) == "cancelled max_tokens\n"


def test_ctrl_c_ends_the_wait_for_a_download(python):
    child = python("""
        import socket
        hub = socket.create_server(("127.0.0.1", 0))  # It never answers.
        os.environ["HF_ENDPOINT"] = f"http://127.0.0.1:{hub.getsockname()[1]}"
        os.environ.pop("HF_HUB_OFFLINE", None)
        held = []
        threading.Thread(target=lambda: (held.append(hub.accept()), print("connected"))).start()
        try:
            temper.download("owner/model")
        except KeyboardInterrupt:
            print("interrupted")
    """)
    assert child.stdout.readline() == "connected\n"
    child.send_signal(signal.SIGINT)
    assert output_of(child) == "interrupted\n"


def test_the_interpreter_may_exit_while_a_thread_reads(python):
    assert output_of(python("next(endless); threading.Thread(target=endless.read, daemon=True).start()")) == ""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks by default")
def test_a_forked_process_is_told_to_open_its_own_model(python):
    code = """
        if os.fork() == 0:
            for call in (lambda: model.generate("x"), endless.read):
                try:
                    call()
                except temper.InvalidArgument as error:
                    print("forked" in str(error))
            sys.exit()
        sys.exit(os.wait()[1])
    """
    assert output_of(python(code)) == "True\nTrue\n"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_library_is_a_quiet_guest(path, capfd):
    def handled_signals():
        masks = re.findall(r"Sig(?:Cgt|Ign):\s+(\w+)", Path("/proc/self/status").read_text())
        return [int(mask, 16) & 0x7FFFFFFF for mask in masks]  # The C library keeps the later ones for its threads.

    before = handled_signals(), len(os.listdir("/proc/self/fd"))
    with Model(path, device="cpu", context=64) as model:
        model.chat(HELLO, **SEEDED).read()
    assert (handled_signals(), len(os.listdir("/proc/self/fd"))) == before
    assert capfd.readouterr() == ("", "")


def test_the_package_carries_the_command(temper):
    env = os.environ | {"PYTHONPATH": str(Path(package.__file__).parents[1])}
    result = subprocess.run([sys.executable, "-m", "temper", "--version"], env=env, capture_output=True, text=True)
    assert result.stdout == temper("--version").stdout == f"temper {package.__version__}\n"
