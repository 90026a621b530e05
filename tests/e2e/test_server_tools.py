"""Tool calls, reasoning and JSON schemas through the server."""

import json

import pytest
from serving import CHAT, HELLO, TEXT, assemble, serving, write_scripted_model

jsonschema = pytest.importorskip("jsonschema")


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def tool(name, parameters):
    return {
        "type": "function",
        "function": {"name": name, "description": f"Gets the {name}.", "parameters": parameters},
    }


WEATHER = record(city={"type": "string", "maxLength": 9}, days={"type": "integer", "minimum": 1, "maximum": 14})
TOOLS = [tool("weather", WEATHER), tool("time", {"type": "object", "properties": {}})]
CALLS = [("weather", {"city": 'Zürich "', "days": 2}), ("time", {})]

# Each template's format, and what ends its turn.
FAMILIES = {
    "Qwen-Qwen2.5-7B-Instruct": ("Qwen JSON", "<|im_end|>"),
    "Qwen-Qwen3-0.6B": ("Qwen JSON", "<|im_end|>"),
    "Qwen3.5-4B": ("Qwen tags", "<|im_end|>"),
    "deepseek-ai-DeepSeek-V3.1": ("DeepSeek V3.1", "<｜end▁of▁sentence｜>"),
    "meta-llama-Llama-3.1-8B-Instruct": ("Llama 3", "<|eot_id|>"),
}


@pytest.fixture(scope="module")
def server(temper, device, synth_model):
    with serving(temper, "-m", synth_model("tiny-llama"), "--device", device, "-t", 1, "-c", 8192) as server:
        yield server


@pytest.mark.parametrize("name", FAMILIES)
def test_calls_as_the_template_writes_them(temper, device, synth, shared, tmp_path, name):
    """A model says, a byte at a time, what its template would have written for these calls."""
    family, end = FAMILIES[name]
    template = ["--chat-template-file", shared / "data" / "chat-templates" / f"{name}.jinja"]
    calls = CALLS[:1] if family == "Llama 3" else CALLS
    reasoning = {"reasoning_content": "Let me <see>."} if "Qwen3" in name else {}
    listed = [{"type": "function", "function": {"name": each, "arguments": arguments}} for each, arguments in calls]

    def render(*turns):
        (tmp_path / "request").write_text(
            json.dumps({"messages": [*HELLO, *turns], "tools": TOOLS, "add_generation_prompt": not turns})
        )
        return temper("template", *template, "-f", tmp_path / "request").stdout

    prompt, whole = render(), render({"role": "assistant", "tool_calls": listed} | reasoning)
    assert whole.startswith(prompt)
    script = whole[len(prompt) : whole.rindex(end)]
    model = write_scripted_model(tmp_path / "model.gguf", synth, script, ["<｜tool▁calls▁begin｜>", "<｜tool▁sep｜>"])

    with serving(temper, "-m", model, "--device", device, "-t", 1, *template) as server:
        assert server("/props")["tool_format"] == family
        request = {"messages": HELLO, "tools": TOOLS}
        assert "Gets the weather." in server("/apply-template", request)["prompt"]
        for choice in ["auto", "required"]:
            message, streamed, finish = assemble(server.stream(CHAT, request | {"tool_choice": choice}))
            assert (message, finish) == ({"role": "assistant", "content": ""} | reasoning, "tool_calls")
            assert [(call["name"], json.loads(call["arguments"])) for call in streamed] == calls

        answer = server(CHAT, request)["choices"][0]
        made = answer["message"]["tool_calls"]
        assert ([call["function"] for call in made], answer["finish_reason"]) == (streamed, "tool_calls")
        assert len({call["id"] for call in made}) == len(calls)
        results = [{"role": "tool", "tool_call_id": call["id"], "content": "Rain."} for call in made]
        assert (
            "Rain."
            in server("/apply-template", request | {"messages": [*HELLO, answer["message"], *results]})["prompt"]
        )

        assert len(server(CHAT, request | {"parallel_tool_calls": False})["choices"][0]["message"]["tool_calls"]) == 1
        unparsed = server(CHAT, request | {"tool_choice": "none", "reasoning_format": "none"})["choices"][0]
        assert (unparsed["message"], unparsed["finish_reason"]) == ({"role": "assistant", "content": script}, "stop")


def test_a_templates_refusal_is_a_400_with_its_reason(temper, device, synth_model, shared):
    template = shared / "data" / "chat-templates" / "Qwen3.5-4B.jinja"
    flags = ["--chat-template-file", template, "--reasoning", "off"]
    with serving(temper, "-m", synth_model("tiny-llama"), "--device", device, "-t", 1, *flags) as server:
        system = {"role": "system", "content": "One."}
        assert "No user query found" in server(CHAT, {"messages": [system]}, 400)["message"]
        call = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": '{"days": 2}'}}
        history = [system, *HELLO, {"role": "assistant", "content": None, "tool_calls": [call]}]
        history += [{"role": "tool", "content": "Rain."}, {"role": "assistant", "content": "Wet.", "tool_calls": []}]
        request = {"messages": [*history, {"role": "system", "content": "Two."}, *HELLO]}
        prompt = server("/apply-template", request)["prompt"]
        assert "One.\n\nTwo." in prompt and "<parameter=days>\n2\n" in prompt and prompt.endswith("</think>\n\n")
        thinking = request | {"chat_template_kwargs": {"enable_thinking": True}}
        assert server("/apply-template", thinking)["prompt"].endswith("<think>\n")


@pytest.mark.parametrize("name", ["weather", "time"])
def test_a_named_function_is_called_by_a_model_that_knows_no_tools(server, name):
    choice = {"type": "function", "function": {"name": name}}
    for answer in server(CHAT, {"messages": HELLO, "tools": TOOLS, "tool_choice": choice, "n": 4})["choices"]:
        (call,) = answer["message"]["tool_calls"]
        assert (call["function"]["name"], answer["finish_reason"]) == (name, "tool_calls")
        jsonschema.validate(json.loads(call["function"]["arguments"]), WEATHER if name == "weather" else record())


@pytest.mark.parametrize(
    ("result", "written"),
    [
        ("nine", "nine"),
        ({"hour": 9}, '{"hour":9}'),
        ([9, 30], "[9,30]"),
        (["nine", "ten"], '["nine","ten"]'),
        ([{"hour": 9}], '[{"hour":9}]'),
        ([{"type": "text", "text": "nine"}, {"type": "text", "text": "ten"}], "nine\nten"),
    ],
)
def test_a_model_that_knows_no_tools_takes_the_same_messages(server, result, written):
    call = {"id": "1", "type": "function", "function": {"name": "time", "arguments": "{}"}}
    history = [*HELLO, {"role": "assistant", "content": ["One", {"type": "text", "text": "two"}], "tool_calls": [call]}]
    request = {"messages": [*history, {"role": "tool", "content": result}], "tools": TOOLS}
    prompt = server("/apply-template", request)["prompt"]
    assert "One\ntwo\n" in prompt and f"<tool_response>\n{written}\n" in prompt


def test_a_call_that_is_promised_needs_a_schema_that_can_be_enforced(server):
    odd = tool("odd", record(n={"type": "integer", "multipleOf": 2}))
    strict = {"type": "function", "function": odd["function"] | {"strict": True}}
    for fields in [{"tools": [odd], "tool_choice": "required"}, {"tools": [strict]}]:
        assert "'multipleOf' is not supported" in server(CHAT, {"messages": HELLO} | fields, 400)["message"]
    server(CHAT, {"messages": HELLO, "tools": [odd], "max_tokens": 1})
    assert "'multipleOf' is not supported" in server.log()


SHORT = {"type": "string", "maxLength": 5}
TREE = {"anyOf": [{"type": "null"}, {"type": "array", "items": {"$ref": "#/$defs/tree"}, "maxItems": 2}]}
PETS = [record(kind={"const": "cat"}, name=SHORT), record(kind={"const": "dog"}, good={"type": "boolean"})]


@pytest.mark.parametrize(
    "schema",
    [
        record(name=SHORT | {"minLength": 2}, size={"enum": ["S", 2, None, ["é"]]}, any={"type": "number"}),
        {"type": "array", "items": {"type": "number", "exclusiveMinimum": -0.5, "exclusiveMaximum": 1}, "maxItems": 3},
        {"properties": {"a": SHORT, "b": {"type": ["integer", "null"], "maximum": -7}}, "type": "object"},
        {"type": "string", "pattern": r'^[A-Z]{2}-\d{1,3}("|\\|\t|雨)?$'},
        record(**{name: {"type": "string", "format": name} for name in ["date", "uuid", "ipv4"]}),
        {"$ref": "#/$defs/tree", "$defs": {"tree": TREE}},
        {"oneOf": PETS},
        {"type": "array", "prefixItems": [SHORT, {"type": "boolean"}], "items": False, "minItems": 2},
    ],
    ids=["record", "bounds", "optional", "pattern", "formats", "recursion", "one of", "tuple"],
)
def test_random_weights_keep_to_a_schema(server, schema):
    shape = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema, "strict": True}}
    fields = {"response_format": shape, "n": 8, "seed": 1, "temperature": 3, "top_k": 0, "top_p": 1, "min_p": 0}
    choices = server(TEXT, {"prompt": "a"} | fields)["choices"]
    assert len({choice["text"] for choice in choices}) > 1
    for choice in choices:
        assert choice["finish_reason"] == "stop"
        jsonschema.validate(json.loads(choice["text"]), schema, format_checker=jsonschema.FormatChecker())
