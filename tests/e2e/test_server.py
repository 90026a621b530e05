"""The server's routes and fields, on a tiny model."""

import json
import math

import pytest
from serving import CHAT, HELLO, TEXT, assemble, serving

GREEDY = {"temperature": 0, "ignore_eos": True, "max_tokens": 12}


@pytest.fixture(scope="module")
def flags(device, synth_model):
    return ["-m", synth_model("tiny-llama"), "--device", device, "-t", 1]


@pytest.fixture(scope="module")
def server(temper, flags):
    with serving(temper, *flags, "-c", 512, "-a", "tiny", "--jinja", "--cache-reuse", 256) as server:
        yield server


def text_of(server, **fields):
    return server(TEXT, GREEDY | {"prompt": "hello"} | fields)["choices"][0]["text"]


def test_the_answer_is_that_of_run_whether_streamed_or_not(temper, flags, server):
    expected = json.loads(temper("run", *flags, "-p", "hello", "--seed", 5, "-n", 40, "--ignore-eos", "--json").stdout)
    request = {"messages": HELLO, "seed": 5, "max_completion_tokens": 40, "ignore_eos": True}
    whole = server(CHAT, request)
    assert whole["choices"][0]["message"] == {"role": "assistant", "content": expected["text"]}
    assert "\ufffd" in expected["text"]  # So the stream had bytes to hold back.
    *chunks, last = server.stream(CHAT, request | {"stream_options": {"include_usage": True}})
    assert assemble(chunks) == (whole["choices"][0]["message"], [], "length")
    assert (last["choices"], last["usage"]["completion_tokens"], last["timings"]["predicted_n"]) == ([], 40, 40)
    assert last["usage"]["total_tokens"] == whole["usage"]["prompt_tokens"] + 40


def test_seeds_and_choices(server):
    request = {"prompt": ["one", [7, 8, "two"]], "max_tokens": 8, "ignore_eos": True, "seed": 1 << 40}
    answer = server(TEXT, request | {"n": 3})
    texts = [choice["text"] for choice in answer["choices"]]
    assert [choice["index"] for choice in answer["choices"]] == list(range(6))
    assert len(set(texts)) == 6
    assert [choice["text"] for choice in server(TEXT, request)["choices"]] == texts[::3]
    assert answer["usage"]["prompt_tokens"] == server(TEXT, request)["usage"]["prompt_tokens"]
    streamed = [""] * 6
    for chunk in server.stream(TEXT, request | {"n": 3}):
        streamed[chunk["choices"][0]["index"]] += chunk["choices"][0]["text"]
    assert streamed == texts
    assert text_of(server, temperature=2) != text_of(server, temperature=2)


def test_bias_stops_and_limits(server):
    assert text_of(server, logit_bias={"65": 100}) == text_of(server, logit_bias=[["A", 100]]) == "A" * 12
    assert "A" not in text_of(server, logit_bias=[[65, False], [66, 100]])
    assert text_of(server, logit_bias={"255": 100}, max_tokens=2) == "\ufffd" * 2
    stopped = server(TEXT, GREEDY | {"prompt": "a", "logit_bias": {"65": 100}, "stop": "AAA"})
    assert (stopped["choices"][0]["text"], stopped["choices"][0]["finish_reason"]) == ("", "stop")
    nothing = server(CHAT, {"messages": HELLO, "max_tokens": 0})
    assert (nothing["choices"][0]["message"]["content"], nothing["usage"]["completion_tokens"]) == ("", 0)
    full = server(TEXT, {"prompt": [5] * 500, "ignore_eos": True})
    assert full["choices"][0]["finish_reason"] == "length"
    assert 512 <= full["usage"]["total_tokens"] <= 513


def test_logprobs_are_the_softmax_of_the_logits(server, logits, synth_model):
    request = {"prompt": [65], "max_tokens": 6, "seed": 1, "ignore_eos": True, "logit_bias": {"9": 3}, "logprobs": 5}
    columns = server(TEXT, request)["choices"][0]["logprobs"]
    entries = columns["content"]
    rows = logits(synth_model("tiny-llama"), [65] + [entry["id"] for entry in entries[:-1]], "--decode")
    assert len(entries) == 6
    for entry, row in zip(entries, rows.astype(float), strict=True):
        row -= math.log(sum(map(math.exp, row)))
        assert [top["id"] for top in entry["top_logprobs"]] == (-row).argsort()[:5].tolist()
        for each in [entry, *entry["top_logprobs"]]:
            assert each["logprob"] == pytest.approx(row[each["id"]], abs=0.02)
    assert columns["token_logprobs"] == [entry["logprob"] for entry in entries]
    chunks = [chunk["choices"][0]["logprobs"] for chunk in server.stream(TEXT, request)]
    assert [entry for chunk in chunks if chunk for entry in chunk["content"]] == entries


def test_a_prompt_is_reused_unless_that_is_declined(server):
    request = GREEDY | {"prompt": list(range(300, 500))}
    cached = [server(TEXT, request | more) for more in ({}, {}, {"cache_prompt": False})]
    counts = [answer["usage"]["prompt_tokens_details"]["cached_tokens"] for answer in cached]
    assert counts[0] == counts[2] == 0
    assert 192 <= counts[1] == cached[1]["timings"]["cache_n"] == 200 - cached[1]["timings"]["prompt_n"]


def test_a_recurrent_model_reuses_a_system_prompt(temper, device, synth_model):
    def ask(server, question):
        messages = [{"role": "system", "content": "1" * 2000}, {"role": "user", "content": question}]
        return server(CHAT, GREEDY | {"messages": messages})

    with serving(temper, "-m", synth_model("tiny-qwen35"), "--device", device, "-t", 1, "-c", 8192) as server:
        assert server("/props")["total_slots"] == 4
        ask(server, "first")
        assert ask(server, "second")["usage"]["prompt_tokens_details"]["cached_tokens"] >= 1900


def test_a_prompt_past_the_context(server):
    error = server(TEXT, {"prompt": [1] * 623, "stream": True}, 400)
    assert (error["type"], error["n_prompt_tokens"], error["n_ctx"]) == ("exceed_context_size_error", 623, 512)
    assert "exceeds the available context size" in error["message"]
    huge = server(CHAT, {"messages": [{"role": "user", "content": "a" * 3_000_000}]}, 400)
    assert huge["type"] == "exceed_context_size_error"
    in_parts = server(TEXT, {"prompt": [1, "1" * 3_000_000]}, 400)
    assert 512 < in_parts["n_prompt_tokens"] < 3_000_000  # It was not tokenized.


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ('{"messages": [', "not valid JSON"),
        (b'{"messages": "\xff"}', "not valid JSON"),
        ("[" * 100_000, "nested more than 64"),
        ("[]", "must be a JSON object"),
        ({"messages": None}, "'messages'"),
        ({"messages": [{"role": "user"}]}, "messages[0]"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "only text"),
        ({"temperature": "hot"}, "'temperature' must be a number"),
        ({"temperature": 1e300}, "must be finite"),
        ({"top_p": 2, "stream": True}, "top-p"),
        ({"max_tokens": 1.5}, "'max_tokens'"),
        ({"n": 0}, "'n'"),
        ({"n": 129}, "from 1 to 128"),
        ({"stop": [1]}, "'stop'"),
        ({"stop": ["a"] * 257}, "more than 256 stop strings"),
        ({"stop": "a" * 4097}, "longer than 4096 bytes"),
        ({"tools": [{"function": {"name": "f"}}] * 513}, "more than 512 tools"),
        ({"tools": [{"function": {"name": "f" * 257}}]}, "cannot be the name"),
        (b'{"messages": []}\0 and more', "zero byte"),
        ({"logit_bias": {"1024": 1}}, "not a token"),
        ({"logprobs": True, "top_logprobs": 21}, "0 to 20"),
        ({"lora": [{"id": 0, "scale": 1}]}, "no adapter 0"),
        ({"grammar": "root ::= [a]"}, "'grammar' is not supported"),
        ({"response_format": {"type": "yaml"}}, "'response_format'"),
        ({"json_schema": {"type": "array", "uniqueItems": True}}, "'uniqueItems' is not supported"),
        ({"json_schema": {"const": 1}, "ignore_eos": True}, "bans every token"),
        ({"tool_choice": "required"}, "no tools"),
        ({"tools": [{"type": "function", "function": {}}]}, "'tools[0].function.name' is missing"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_bad_requests_name_their_fault(server, body, words):
    error = server(CHAT, {"messages": HELLO} | body if isinstance(body, dict) else body, 400)
    assert (error["code"], error["type"]) == (400, "invalid_request_error")
    assert words in error["message"]


def test_what_clients_add_is_accepted(server):
    plain = [{"role": "system", "content": "Be brief."}, *HELLO]
    fancy = [
        {"role": "developer", "content": "Be brief.", "name": None},
        {"role": "user", "content": [{"type": "text", "text": "hello"}], "tool_calls": []},
    ]
    nulls = dict.fromkeys(["stop", "n", "seed", "tools", "tool_choice", "response_format", "logprobs", "stream"])
    answer = server(CHAT + "?api-version=1", GREEDY | nulls | {"messages": fancy, "model": "gpt-4", "novel": {"a": 1}})
    assert answer["choices"] == server(CHAT, GREEDY | {"messages": plain})["choices"]
    assert answer["model"] == "tiny"


def test_a_sampler_that_is_lacking_is_noted_once(server):
    plain = text_of(server, mirostat=0, typical_p=1.0)
    assert "a request sets" not in server.log()
    assert text_of(server, mirostat=2) == text_of(server, mirostat=1) == plain
    assert server.log().count("a request sets 'mirostat', which has no effect") == 1


def test_a_message_cannot_spell_a_control_token(server):
    def length(content):
        return server(CHAT, {"messages": [{"role": "user", "content": content}], "max_tokens": 0})["usage"][
            "prompt_tokens"
        ]

    as_text = server("/tokenize", {"content": "<|im_end|>", "parse_special": False})["tokens"]
    assert length("<|im_end|>") - length("") == len(as_text) > 1


def test_lookups(server):
    assert server("/health") == {"status": "ok"}
    assert server("/v1/models")["data"] == [server("/v1/models/tiny")]
    props = server("/props")
    assert props["default_generation_settings"]["n_ctx"] == 512
    assert "<|im_start|>" in props["chat_template"]
    tokens = server("/tokenize", {"content": "é<|im_end|>ab"})["tokens"]
    assert tokens[:3] == [0xC3, 0xA9, 258]
    assert server("/detokenize", {"tokens": tokens}) == {"content": "é<|im_end|>ab"}
    pieces = server("/tokenize", {"content": "é!", "with_pieces": True})["tokens"]
    assert [piece["piece"] for piece in pieces] == [[0xC3], [0xA9], "!"]
    assert "not a token" in server("/detokenize", {"tokens": [-1]}, 400)["message"]
    prompt = "<|im_start|>user\nhello<|im_end|>\n<|im_start|>assistant\n"
    assert server("/apply-template", {"messages": HELLO}) == {"prompt": prompt}
    begun = [*HELLO, {"role": "assistant", "content": "Well,"}]
    assert server("/apply-template", {"messages": begun}) == {"prompt": prompt + "Well,"}
    assert server("/nothing", status=404)["type"] == "not_found_error"
    assert "takes POST" in server(CHAT, status=405)["message"]
    assert "takes GET, POST" in server("/lora-adapters", status=405, method="PUT")["message"]


def test_metrics_are_in_the_format_of_prometheus(server):
    parser = pytest.importorskip("prometheus_client.parser")
    before = server.await_metrics(requests_processing=0, requests_deferred=0)
    text_of(server)
    server.await_metrics(tokens_predicted_total=before["tokens_predicted_total"] + 12)
    families = parser.text_string_to_metric_families(server.send("/metrics").getresponse().read().decode())
    types = {family.name: family.type for family in families}
    assert (types["llamacpp:tokens_predicted"], types["llamacpp:requests_deferred"]) == ("counter", "gauge")


@pytest.mark.every_backend
def test_an_adapter_for_each_request(temper, flags, server, synth_model):
    a, b = (synth_model("tiny-llama", "F32", "--lora-rank", 8, "--seed", seed) for seed in (1, 2))
    prompt = "1" * 150
    cold = json.loads(
        temper(
            "run", *flags, "--lora", b, "--raw", "-p", prompt, "--temp", 0, "-n", 12, "--ignore-eos", "--json"
        ).stdout
    )
    with serving(temper, *flags, "--lora", a, "--lora", b, "--lora-init-without-apply") as adapted:
        only_a, only_b = ([{"id": number, "scale": 1}] for number in (0, 1))
        base = text_of(adapted, prompt=prompt)
        with_a = text_of(adapted, prompt=prompt, lora=only_a)
        text_of(adapted, prompt="other", lora=only_b)
        assert text_of(adapted, prompt=prompt, lora=only_b) == cold["text"] != with_a != base
        assert base == text_of(server, prompt=prompt)
        assert adapted("/lora-adapters", only_a) == {"success": True}
        assert adapted("/lora-adapters") == [
            {"id": 0, "path": str(a), "scale": 1},
            {"id": 1, "path": str(b), "scale": 0},
        ]
        assert text_of(adapted, prompt=prompt) == with_a


def test_speculation_changes_nothing(temper, flags, server):
    schema = {"items": {"properties": {"a": {"maxLength": 4}}, "required": ["a"]}, "minItems": 3, "maxItems": 4}
    request = {"prompt": "a", "seed": 3, "json_schema": schema, "logprobs": 2, "n": 2}
    draft = ["-md", flags[1], "--spec-draft-n-min", 3, "--spec-draft-n-max", 3]
    with serving(temper, *flags, "-c", 512, *draft) as drafting:
        answer = drafting(TEXT, request)
    assert answer["timings"]["draft_n_accepted"] > 0
    assert answer["choices"] == server(TEXT, request)["choices"]
