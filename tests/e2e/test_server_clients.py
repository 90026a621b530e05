"""The server as real clients see it: OpenAI's own library, a browser and a load balancer. And beside llama-server."""

import contextlib
import http.client
import json
import re
import shutil
import socket
import subprocess

import pytest
from conftest import REPO
from serving import CHAT, HELLO, PATIENCE, TEXT, Server, events, serving, wait_for, write_scripted_model

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # OpenAI says so of /v1/completions.

FRANCE = {"model": "any", "messages": [{"role": "user", "content": "What is the capital of France?"}], "temperature": 0}


@pytest.fixture(scope="module")
def openai():
    return pytest.importorskip("openai")


@pytest.fixture(scope="module")
def client(openai, temper, device, real_model):
    with serving(temper, "-m", real_model, "--device", device, "-c", 1024, "--api-key", "one,two") as server:
        direct = openai.DefaultHttpxClient(trust_env=False)
        yield openai.OpenAI(base_url=f"{server.url}/v1", api_key="two", max_retries=0, http_client=direct)


def test_openai_models_and_errors(openai, client):
    (model,) = client.models.list()
    assert client.models.retrieve(model.id) == model
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="three").chat.completions.create(**FRANCE)
    with pytest.raises(openai.BadRequestError, match="exceeds the available context size"):
        client.completions.create(model="any", prompt=[1] * 2000)


def test_openai_chat(client):
    answer = client.chat.completions.create(**FRANCE, logprobs=True, top_logprobs=2)
    openai_checked = type(answer).model_validate(answer.to_dict())
    (choice,) = openai_checked.choices
    assert ("Paris" in choice.message.content, choice.finish_reason) == (True, "stop")
    assert b"".join(bytes(entry.bytes) for entry in choice.logprobs.content).decode() == choice.message.content
    assert all(entry.logprob == entry.top_logprobs[0].logprob <= 0 for entry in choice.logprobs.content)

    with client.chat.completions.stream(**FRANCE, stream_options={"include_usage": True}) as stream:
        streamed = stream.get_final_completion()
    assert streamed.choices[0].message.content == choice.message.content
    assert streamed.usage.total_tokens == answer.usage.total_tokens
    assert streamed.usage.prompt_tokens_details.cached_tokens > 0


def test_openai_completions(client):
    request = {"model": "any", "prompt": "One, two, three,", "temperature": 0, "max_tokens": 12, "stop": [" six"]}
    answer = client.completions.create(**request, n=2, logprobs=1)
    type(answer).model_validate(answer.to_dict())
    assert [choice.text for choice in answer.choices] == [" four, five,"] * 2
    assert answer.choices[0].logprobs.tokens[:2] == [" four", ","]
    assert answer.choices[0].logprobs.text_offset[:2] == [0, 5]
    assert (
        "".join(chunk.choices[0].text for chunk in client.completions.create(**request, stream=True)) == " four, five,"
    )


def test_openai_structured_output_and_tools(openai, client):
    from typing import Literal

    import pydantic

    class Capital(pydantic.BaseModel):
        capital: Literal["Berlin", "Paris", "Rome"]

    assert client.chat.completions.parse(**FRANCE, response_format=Capital).choices[0].message.parsed.capital == "Paris"
    assert isinstance(
        json.loads(
            client.chat.completions.create(**FRANCE, response_format={"type": "json_object"}).choices[0].message.content
        ),
        dict,
    )

    tools = {"tools": [openai.pydantic_function_tool(Capital)]}
    with client.chat.completions.stream(
        **FRANCE, **tools, tool_choice={"type": "function", "function": {"name": "Capital"}}
    ) as stream:
        (choice,) = stream.get_final_completion().choices
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, type(call.function.parsed_arguments)) == ("tool_calls", Capital)
    history = [*FRANCE["messages"], choice.message, {"role": "tool", "tool_call_id": call.id, "content": "Right."}]
    assert client.chat.completions.create(**FRANCE | {"messages": history}, max_tokens=4).choices[0].message.content


def paths_of(value, path=""):
    """Where a JSON value has something, whatever the place in a list."""
    if isinstance(value, dict):
        return {found for key, item in value.items() for found in paths_of(item, f"{path}.{key}")}
    if isinstance(value, list):
        return {found for item in value for found in paths_of(item, f"{path}[]")}
    return set() if value is None else {path}


def test_answers_have_what_llama_servers_have(temper, device, synth_model, llama_cpp, tmp_path):
    flags = ["-m", synth_model("tiny-llama"), "-c", 512, "-t", 1]
    command = [llama_cpp / "bin" / "llama-server", *flags, "--host", "127.0.0.1", "--port", 0, "--offline"]
    with contextlib.ExitStack() as stack:
        ours = stack.enter_context(serving(temper, *flags, "--device", device))
        log = stack.enter_context((tmp_path / "log").open("w"))
        process = stack.enter_context(subprocess.Popen(list(map(str, command)), stdout=log, stderr=log))
        stack.callback(process.kill)
        theirs = Server(process, tmp_path / "log")

        text = {"content": "é<|im_end|> and so on"}
        for path, body in [
            ("/health", None),
            ("/tokenize", text),
            ("/tokenize", text | {"parse_special": False, "with_pieces": True}),
            ("/detokenize", {"tokens": [195, 169, 258, 400]}),
            ("/apply-template", {"messages": HELLO}),
            ("/lora-adapters", None),
        ]:
            assert ours(path, body) == theirs(path, body)

        short = {"max_tokens": 3, "logit_bias": [[65, 100]], "stream_options": {"include_usage": True}}
        chat = short | {"messages": HELLO, "logprobs": True, "top_logprobs": 2}
        for path, body in [(CHAT, chat), (TEXT, short | {"prompt": "a", "logprobs": 2})]:
            answer, expected = ours(path, body), theirs(path, body)
            assert paths_of(answer) >= paths_of(expected)
            assert answer["usage"] == expected["usage"]
            assert paths_of(ours.stream(path, body)) >= paths_of(theirs.stream(path, body))
        too_long = [server(TEXT, {"prompt": [1] * 623}, 400) | {"message": ""} for server in (ours, theirs)]
        assert too_long[0] == too_long[1]


@pytest.fixture
def page():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium")):
        pytest.skip("there is no chromium")
    offline = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=offline, timeout=PATIENCE * 1000)
        page = browser.new_page(viewport={"width": 900, "height": 560})
        page.set_default_timeout(PATIENCE * 1000)
        yield page
        browser.close()


def test_the_chat_page(temper, device, synth, page, tmp_path):
    markup = "<img src=x onerror=\"document.title='owned'\"> & <b>Zürich</b>\n  <script>document.title='owned'</script>"
    model = write_scripted_model(tmp_path / "model.gguf", synth, f"<think>Is <i>this</i> safe?</think>{markup}")
    errors, sent = [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: sent.append(request.post_data_json))

    def say(words, awaited):
        page.fill("#text", words)
        page.press("#text", "Enter")
        page.wait_for_selector(awaited)
        page.wait_for_selector("#send:text('Send')")

    with serving(temper, "-m", model, "--device", device, "-t", 1, "--api-key", "key", "-a", "<u>name</u>") as server:
        page.goto(server.url)
        say("<b>hello</b>", ".error")
        assert (page.text_content(".error"), page.input_value("#text")) == ("Invalid API Key", "<b>hello</b>")
        page.fill("#key", "key")
        say("<b>hello</b>", ".content:has-text('</script>')")
        assert (page.text_content(".content"), page.text_content(".reasoning")) == (markup, "Is <i>this</i> safe?")
        assert re.fullmatch(r"\d+\.\d tokens/s", page.text_content("#speed"))
        say("And again?", ".assistant ~ .assistant .content:has-text('</script>')")
        page.screenshot(path=tmp_path / "page.png")
        assert [turn["content"] for turn in sent[-1]["messages"]] == ["<b>hello</b>", markup, "And again?"]
        assert (page.title(), page.text_content("#model"), errors) == ("Temper", "<u>name</u>", [])
        assert page.locator("main img, main script, b, i, u").count() == 0


def test_the_chat_page_streams_and_stops(temper, device, synth_model, page):
    endless = ["--ignore-eos", "-l", "65+10000", "-c", 32768]
    model = synth_model("smollm2-135m", "Q8_0")  # A tiny one writes faster than a busy machine's browser reads.
    with serving(temper, "-m", model, "--device", device, "-t", 1, *endless) as server:
        page.goto(server.url)
        page.fill("#text", "hello")
        page.click("#send")
        page.wait_for_selector(".content:has-text('AAAA')")
        assert (page.text_content("#send"), server.metrics()["requests_open"]) == ("Stop", 1)
        page.click("#send")
        server.await_metrics(requests_open=0, kv_pages_in_use=0)
        page.click("#clear")
        assert page.locator("main *").count() == 0


def test_the_load_balancer_of_the_docs(temper, device, synth_model, tmp_path):
    if not (haproxy := shutil.which("haproxy") or shutil.which("/usr/sbin/haproxy")):
        pytest.skip("there is no haproxy")
    flags = ["-m", synth_model("tiny-llama"), "--device", device, "-t", 1, "--drain-timeout", PATIENCE, "-c", 1_000_000]
    with contextlib.ExitStack() as stack:
        replicas = {name: stack.enter_context(serving(temper, *flags, "-a", name)) for name in "ab"}
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        config = re.search(r"```haproxy\n(.*?)```", (REPO / "docs" / "replicas.md").read_text(), re.DOTALL)[1]
        ports = {"8080": f"fd@{listener.fileno()}", "8081": replicas["a"].url[7:], "8082": replicas["b"].url[7:]}
        (tmp_path / "config").write_text(re.sub(r"127\.0\.0\.1:(\d+)", lambda found: ports[found[1]], config))
        balancer = stack.enter_context(
            subprocess.Popen([haproxy, "-db", "-f", tmp_path / "config"], pass_fds=[listener.fileno()])
        )
        stack.callback(balancer.terminate)

        def send(body, session=None):
            connection = http.client.HTTPConnection(*listener.getsockname(), timeout=PATIENCE)
            connection.request(
                "POST", TEXT, json.dumps({"prompt": "a"} | body), {"X-Session": session} if session else {}
            )
            return connection, connection.getresponse()

        def server_of(session=None):
            return json.loads(send({"max_tokens": 1}, session)[1].read())["model"]

        assert {server_of() for _ in range(4)} == {"a", "b"}
        homes = {session: server_of(session) for session in map(str, range(16))}
        assert set(homes.values()) == {"a", "b"}
        assert {session: server_of(session) for session in homes} == homes

        # One replica drains: its stream goes on, new requests go to the other, and a hang-up reaches it.
        connection, response = send({"stream": True, "ignore_eos": True}, "0")
        stream = events(response)
        leaving = replicas.pop(next(stream)["model"])
        leaving.process.terminate()
        leaving.await_log("finishing the requests")
        assert {server_of(session) for session in homes} == set(replicas)
        assert all(next(stream)["choices"] for _ in range(100))
        response.close()
        connection.close()
        wait_for(lambda: leaving.process.poll() == 0)
