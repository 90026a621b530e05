"""The server's limits, clients that misbehave, and its end."""

import concurrent.futures
import contextlib
import http.client
import json
import os
import random
import re
import resource
import select
import signal
from pathlib import Path

import pytest
from serving import CHAT, HELLO, PATIENCE, TEXT, events, serving, wait_for

ENDLESS = {"prompt": "a", "ignore_eos": True, "stream": True}


@pytest.fixture(scope="module")
def flags(device, synth_model):
    return ["-m", synth_model("tiny-llama"), "--device", device, "-t", 1]


@pytest.fixture(scope="module")
def server(temper, flags):
    with serving(temper, *flags, "-c", 1_000_000, "-np", 1, "--max-queue", 1, "-ub", 16) as server:
        yield server


def answer_to(server, *parts):
    with server.socket() as connection:
        for part in parts:
            connection.sendall(part)
        response = http.client.HTTPResponse(connection)
        response.begin()
        return response.status, json.loads(response.read())


def test_sizes(server):
    post = b"POST /tokenize HTTP/1.1\r\n"
    status, answer = answer_to(server, post + b"Content-Length: 64000001\r\n\r\n")  # With none of the body sent.
    assert (status, answer["error"]["message"]) == (413, "the body is longer than 64000000 bytes")
    chunk = b"100000\r\n" + b" " * 0x100000 + b"\r\n"
    assert answer_to(server, post + b"Transfer-Encoding: chunked\r\n\r\n", *[chunk] * 62)[0] == 413
    assert answer_to(server, post + b"Long: " + b"a" * 100_000)[0] == 431
    assert answer_to(server, post + b"Transfer-Encoding: chunked\r\n\r\n1;" + b"a" * 100_000)[0] == 431
    assert answer_to(server, b"hello there\r\n\r\n")[0] == 400
    assert answer_to(server, post + b"Content-Length: 2\r\nContent-Length: 3\r\n\r\n{}")[0] == 400


def test_sizes_of_answers(server):
    assert "at most 1000000" in server("/tokenize", {"content": [1] * 1_000_001, "with_pieces": True}, 400)["message"]
    tokens = [256] * (64_000_000 // len("<|endoftext|>") + 1)
    assert "more than 64000000 bytes" in server("/detokenize", {"tokens": tokens}, 400)["message"]
    assert "more than 128" in server(TEXT, {"prompt": ["a"] * 65, "n": 2}, 400)["message"]


def test_bodies_together(server):
    most_of_one = b"POST /tokenize HTTP/1.1\r\nContent-Length: 64000000\r\n\r\n" + b" " * 63_000_000
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(server.socket()) for _ in range(16)]
        for connection in connections:
            connection.sendall(most_of_one)
        refused, *_ = select.select(connections, [], [], PATIENCE)[0]
        assert refused.recv(12) == b"HTTP/1.1 503"
    # Clients that hang up give their share back.
    wait_for(lambda: answer_to(server, most_of_one, b"{}".rjust(1_000_000))[0] == 200)


def test_connections(temper, flags):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= limits[1] < 5000:
        pytest.skip(f"a process may open only {limits[1]} files")
    with serving(temper, *flags, "--timeout", 10 * PATIENCE) as server, contextlib.ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (5000, limits[1]))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        for _ in range(4096):
            stack.enter_context(server.socket())
        assert "limit of 4096 connections" in answer_to(server)[1]["error"]["message"]


def test_forms_of_http(server):
    chunked = (
        b"POST /tokenize HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n" + b'b\r\n{"content":\r\n4\r\n"A"}\r\n0\r\n\r\n'
    )
    assert answer_to(server, *[chunked[i : i + 1] for i in range(len(chunked))]) == (200, {"tokens": [65]})
    with server.socket() as connection, connection.makefile("rb") as answers:
        connection.sendall(b"POST /tokenize HTTP/1.1\r\nContent-Length: 2\r\nExpect: 100-continue\r\n\r\n")
        assert answers.readline() == b"HTTP/1.1 100 Continue\r\n"
        body = json.dumps({"prompt": "a", "max_tokens": 1, "stream": True}).encode()
        old = b"POST /v1/completions HTTP/1.0\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
        connection.sendall(b"{}" + chunked + b"HEAD /health HTTP/1.1\r\n\r\n" + old)
        rest = answers.read()
    assert rest.count(b"HTTP/1.1 200 OK") == 4
    assert b'"status"' not in rest and b"chunked" not in rest and rest.endswith(b"}\n\ndata: [DONE]\n\n")


def test_idle_clients_are_dropped(temper, flags):
    with serving(temper, *flags, "--timeout", 0.3) as server:
        assert answer_to(server, b"POST /tokenize HTTP/1.1\r\nContent-Length: 9\r\n\r\n{")[0] == 408
        with server.socket() as silent:
            assert silent.recv(1) == b""
        with contextlib.closing(server.send(TEXT, ENDLESS | {"logprobs": 20, "n": 4})):  # It reads nothing.
            server.await_metrics(requests_open=4)
            server.await_metrics(requests_open=0, kv_pages_in_use=0)


def test_keys_and_origins(temper, flags, tmp_path):
    (tmp_path / "keys").write_text("# A comment\n\nfrom-file\r\n")
    keys = ["--api-key", "secret", "--api-key-file", tmp_path / "keys", "--cors-origins", "https://a.example"]
    with serving(temper, *flags, *keys, "--no-webui") as server:
        for header in [
            {},
            *({"Authorization": f"Bearer {key}"} for key in ["secre", "secretsecret", "", "# A comment"]),
        ]:
            assert server("/props", status=401, headers=header)["type"] == "authentication_error"
            server(CHAT, {"messages": HELLO}, 401, headers=header)
        server("/metrics", status=401)
        server("/props", headers={"Authorization": "Bearer secret"})
        server("/props", headers={"X-Api-Key": "from-file"})
        server("/health")
        server("/", status=404)
        for origin, allowed in [("https://a.example", "https://a.example"), ("https://b.example", None)]:
            response = server.send(CHAT, method="OPTIONS", headers={"Origin": origin}).getresponse()
            assert (response.status, response.getheader("Access-Control-Allow-Origin")) == (200, allowed)
        assert "secret" not in server.log()
        assert "cannot listen" in temper.error("serve", *flags, "--port", server.port)
    assert "empty" in temper.error("serve", *flags, "--port", 0, "--api-key", "", status=2)


def test_a_hang_up_stops_the_work_wherever_it_is(server):
    before = server.await_metrics(requests_open=0, kv_pages_in_use=0)
    decoding = server.send(TEXT, ENDLESS | {"stream": False})
    server.await_metrics(requests_processing=1)
    assert "the queue is full" in server(TEXT, {"prompt": "a", "n": 2}, 503)["message"]
    queued = server.send(TEXT, {"prompt": [3] * 1000})
    server.await_metrics(requests_deferred=1)
    assert "the queue is full" in server(TEXT, {"prompt": "a"}, 503)["message"]
    server("/health")
    queued.close()
    server.await_metrics(requests_deferred=0, requests_processing=1)
    decoding.close()
    after = server.await_metrics(requests_open=0, requests_processing=0, kv_pages_in_use=0)
    assert after["prompt_tokens_total"] == before["prompt_tokens_total"] + 1

    # Once the server has seen the hang-up, the step that is running is the last.
    prefilling = server.send(TEXT, {"prompt": [4] * 500_000})
    server.await_metrics(requests_processing=1)
    prefilling.close()
    seen = server.await_metrics(requests_open=0)["n_decode_total"]
    assert server.await_metrics(requests_processing=0, kv_pages_in_use=0)["n_decode_total"] <= seen + 1


def test_health_while_loading(temper, flags, tmp_path):
    os.mkfifo(tmp_path / "template")  # Reading it holds up the start.
    with serving(temper, *flags, "--chat-template-file", tmp_path / "template", ready=False) as server:
        assert server("/health", status=503) == {"code": 503, "message": "Loading model", "type": "unavailable_error"}


def test_a_signal_drains_and_a_second_one_ends(temper, flags):
    with serving(temper, *flags, "-c", 1_000_000, "-np", 2, "--drain-timeout", PATIENCE) as server:
        endless = server.send(TEXT, ENDLESS).getresponse()
        finite = [server.send(TEXT, ENDLESS | {"max_tokens": 300}).getresponse() for _ in range(2)]  # One waits.
        idle = server.socket()
        server.process.send_signal(signal.SIGTERM)
        server.await_log("finishing the requests")
        with contextlib.suppress(ConnectionResetError):
            assert idle.recv(1) == b""
        for response in finite:
            *_, last, done = events(response)
            assert (last["usage"]["completion_tokens"], done) == (300, "[DONE]")
        server.process.send_signal(signal.SIGTERM)
        assert list(events(endless))[-1]["error"]["message"] == "the server is shutting down"
        assert server.process.wait(PATIENCE) == 0


def one_of_many(server, number):
    """Makes a request of some kind, and checks the answer unless it is among the fifth that hang up."""
    choose = random.Random(number)
    words = "1" * choose.choice([1, 70, 150]) + str(choose.randrange(50))
    path, body = choose.choice([(CHAT, {"messages": [{"role": "user", "content": words}]}), (TEXT, {"prompt": words})])
    body |= {"max_tokens": choose.randrange(12), "seed": number, "stream": choose.random() < 0.5}
    body |= choose.choice(
        [
            {},
            {"n": 2, "stop": ["a"]},
            {"logprobs": True, "top_logprobs": 3},
            {"json_schema": {"type": "object"}},
            {"lora": [{"id": 0, "scale": 0.5}], "presence_penalty": 1},
            {"tools": [{"type": "function", "function": {"name": "f"}}], "tool_choice": "required"},
        ]
    )
    if number % 5 == 0:
        with contextlib.closing(server.send(path, body | {"max_tokens": -1})) as connection:
            if body["stream"]:
                with connection.getresponse() as response:
                    list(zip(range(choose.randrange(4)), events(response), strict=False))
    elif number % 25 == 1:
        server(path, body | {"top_p": 2}, 400)
        server("/tokenize", {"content": words})
    elif body["stream"]:
        assert server.stream(path, body)[-1]["choices"][0]["finish_reason"]
    else:
        assert server(path, body)["usage"]["completion_tokens"] <= 2 * body["max_tokens"]


def test_many_clients(temper, flags, synth_model, pytestconfig):
    count = pytestconfig.getoption("requests")
    adapter = ["--lora", synth_model("tiny-llama", "F32", "--lora-rank", 8), "--lora-init-without-apply"]
    memory = []
    with (
        serving(temper, *flags, *adapter, "-c", 1024, "-np", 16) as server,
        concurrent.futures.ThreadPoolExecutor(64) as clients,
    ):
        for quarter in range(4):
            list(clients.map(lambda number: one_of_many(server, number), range(quarter, count, 4)))
            metrics = server.await_metrics(requests_open=0, requests_processing=0, requests_deferred=0)
            assert (metrics["kv_pages_in_use"], metrics["kv_pages_cached"] + metrics["kv_pages_free"]) == (0, 16)
            if (status := Path(f"/proc/{server.process.pid}/status")).exists():
                memory.append(int(re.search(r"VmRSS:\s+(\d+)", status.read_text())[1]) / 1000)
        assert "warning" not in server.log().lower()
    print(f"{count} requests, {metrics['preemptions_total']:.0f} pre-emptions; MB after each quarter: {memory}")
    assert not memory or memory[3] < 1.15 * memory[1]
