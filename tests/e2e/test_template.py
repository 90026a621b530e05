"""`temper template` against Python's Jinja2, set up as `transformers` sets it up."""

import copy
import json

import pytest

TEMPLATES = [
    "Qwen-Qwen2.5-7B-Instruct",
    "Qwen-Qwen3-0.6B",
    "Qwen3.5-4B",
    "deepseek-ai-DeepSeek-V3.1",
    "meta-llama-Llama-3.1-8B-Instruct",
    "mistralai-Mistral-Nemo-Instruct-2407",
]

PARAMETERS = {
    "city": {"type": "string", "description": 'A "city", such as Zürich or <Paris> & l\'Aquila\n'},
    "unit": {"type": "string", "enum": ["C", "F"], "default": "C", "description": "The unit"},
    "days": {"type": "array", "items": {"type": "integer", "minimum": 0}, "description": "Days ahead"},
    "area": {"type": "object", "properties": {"km": {"type": "number", "maximum": 1e21}}, "description": "Around"},
}


def tool(name, properties):
    schema = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    return {"type": "function", "function": {"name": name, "description": f"Gets the {name}.", "parameters": schema}}


def call(number, name, arguments):
    return {"id": f"call0000{number}", "type": "function", "function": {"name": name, "arguments": arguments}}


def say(role, content, **fields):
    return {"role": role, "content": content, **fields}


TOOLS = [tool("weather", PARAMETERS), tool("time", {})]
WEATHER = call(1, "weather", {"city": "Zürich 🌧", "days": [1, 2], "area": {"km": 2.0, "exact": True, "pole": None}})
SYSTEM, QUESTION = say("system", "Be brief.\n"), say("user", '  Is it "raining"? 雨 \\ {{ x }} ')
RESULT = say("tool", '{"rain": true}', tool_call_id="call00001", name="weather")
ONE_CALL = [QUESTION, say("assistant", "", tool_calls=[WEATHER]), RESULT]
REQUESTS = {
    "one turn": {"messages": [QUESTION]},
    "several turns": {"messages": [SYSTEM, QUESTION, say("assistant", "Yes.\n"), say("user", "Why?")]},
    "no generation prompt": {"messages": [QUESTION, say("assistant", "Yes.")], "add_generation_prompt": False},
    "inline reasoning": {"messages": [QUESTION, say("assistant", "<think>\nHm.\n</think>\n\nYes."), QUESTION]},
    "reasoning field": {"messages": [QUESTION, say("assistant", "Yes.", reasoning_content="Hm.")]},
    "thinking off": {"messages": [QUESTION], "chat_template_kwargs": {"enable_thinking": False}},
    "thinking on": {"messages": [SYSTEM, QUESTION], "chat_template_kwargs": {"enable_thinking": True}},
    "tools offered": {"messages": [SYSTEM, QUESTION], "tools": TOOLS},
    "one call": {"messages": ONE_CALL, "tools": TOOLS},
    "two calls": {
        "messages": [
            SYSTEM,
            QUESTION,
            say("assistant", "Looking.", tool_calls=[WEATHER, call(2, "time", {})]),
            RESULT,
            say("tool", "noon", tool_call_id="call00002", name="time"),
            say("assistant", "It rains."),
            say("user", "Thanks"),
        ],
        "tools": TOOLS,
    },
}

SNIPPETS = r"""
a {# note #} b {#- gone -#} c⏎  {% if true %}⏎  d⏎  {%+ endif +%}⏎ {{- ' e ' -}} ⏎f⏎
  {% if true %}  {{ 1 }}⏎	{% endif %}⏎⏎{% raw %}⏎{{ x }}{% if %}⏎  {% endraw %}⏎{ {{ {'a': {'b': 1}} }} }}
{{ 'a\n\t\\\'\x41\u00e9\U0001F600\101' "b" '%}' }} {{ 1_000 }} {{ 1e3 }} {{ 2.50 }} {{ [[1, 2]].0.1 }}
{{ 7 // 2 }} {{ -7 // 2 }} {{ -7 % 3 }} {{ 7 % -3 }} {{ 7 / 2 }} {{ 4 / 2 }} {{ 2 ** 3 ** 2 }} {{ 2 ** -1 }}
{{ -7.5 // 2 }} {{ -7.5 % 2 }} {{ 0.1 + 0.2 }} {{ 1e16 }} {{ 1e15 }} {{ 0.00001 }} {{ true + 1 }} {{ -1 | abs }}
{{ 1 ~ 2 * 3 ~ none ~ nothing }} {{ 'ab' * 2 }} {{ 2 * [1] + [2] }} {{ 'x' * -1 }} {{ (1,) }} {{ () }} {{ 1, 2 }}
{{ 1 < 2 < 3 }} {{ 3 > 2 >= 3 }} {{ 1 == 1.0 }} {{ [1, 2] < [1, 3] }} {{ 'b' not in 'abc' }} {{ not 1 in [2] }}
{{ {'a': 1, 'b': 2} == {'b': 2, 'a': 1} }} {{ (1,) == [1] }} {{ 'a' in {'a': none} }} {{ 1 in nothing }}
{{ 0 or '' or 'c' }} {{ 1 and [] }} {{ 'a' if false }} {{ 1 if false else 2 if false else 3 }} {{ none.x }}
{{ 'héllo'[1] }} {{ 'héllo'[-2:] }} {{ 'héllo'[::-2] }} {{ [1, 2, 3][5:0:-1] }} {{ [1][4] }} {{ 'abc'[2:1] }}
{{ ["it's", 'a"b\'', '\n\x7f\xa0é\u200b', none, true, 1.0, {1: (2, 3)}] }} {{ {'items': 1}['items'] }}
{{ ' a  b '.split() }} {{ ' a b c '.split(none, 1) }} {{ 'a,b,,c'.split(',', 2) }} {{ 'a,b,c'.rsplit(',', 1) }}
{{ 'xxaxy'.strip('xy') }}|{{ '\u3000a\n'.lstrip() }}|{{ 'aéé'.rstrip('é') }}|{{ 'a\r\nb\n\nc\n'.splitlines() }}
{{ 'aaa'.replace('a', 'bb', 2) }} {{ 'ab'.replace('', '-') }} {{ 'éaa'.find('a') }} {{ 'éaa'.rfind('a') }}
{{ 'abab'.find('a', 1) }} {{ 'abab'.count('ab') }} {{ 'ab'.startswith(('x', 'a')) }} {{ 'ab'.endswith('a') }}
{{ 'a=b=c'.partition('=') }} {{ 'a=b=c'.rpartition('=') }} {{ 'ab'.removeprefix('a') }} {{ '12'.isdigit() }}
{{ "él o'neil-x".title() }} {{ "él o'neil-x" | title }} {{ 'éL'.capitalize() }} {{ 'É' | lower }} {{ 1 | upper }}
{{ '<{}{{}}{x}>'.format(1, x=[2]) }} {{ '{1}{0}'.format('a', 'b') }} {{ '%s=%d%%' % ('a', 2.5) }}
{{ {'b': [1, {}, []], 'a': 'é😀"\\\b\x01\x7f', 1: none} | tojson }} {{ 'é😀\x7f' | tojson(ensure_ascii=true) }}
{{ {'b': [1, {}], 'a': 2} | tojson(indent=2, sort_keys=true) }} {{ {'a': [1, 2]} | tojson(separators=(',', ':')) }}
{{ nothing | default('d') }} {{ '' | default('d', true) }} {{ none | d(1) }} {{ nothing | length }} {{ 'é' | count }}
{{ ['b', 'A', 'a'] | sort }} {{ ['b', 'A', 'a'] | unique | list }} {{ {'b': 1, 'A': 2} | dictsort }} {{ [2, 3] | max }}
{{ [{'n': 2}, {'n': 1}] | sort(attribute='n', reverse=true) | map(attribute='n') | join('+') }} {{ [1, 2.5] | sum }}
{{ [{'a': {'b': 1}}, {'a': {}}] | selectattr('a.b', 'defined') | list }} {{ [0, 1, 2] | reject('odd') | list }}
{{ ['a '] | map('trim') | map('upper') | first }} {{ [1, 2] | select('in', [2]) | list }} {{ 'ab' | reverse }}
{{ 'yes' if [] | select }} {{ none | selectattr('a') | list }} {{ {'a': 1} | items | list }} {{ [] | last }}
{{ 'a\n\nb\n' | indent(2) }}|{{ 'a\nb' | indent('>', first=true) }}|{{ ' 12 ' | int }} {{ '1.9' | int }} {{ 'x' | int }}
{{ 2.5 | round }} {{ 3.14159 | round(2) }} {{ '2' | float }} {{ '<' + ('&' | safe) + '"' }} {{ '<' ~ ('&' | safe) }}
{{ 'a' is iterable }} {{ {} is sequence }} {{ true is number }} {{ 1 is true }} {{ 6 is divisibleby 3 }}
{{ nothing is iterable }} {{ none is not none }} {{ 1 is integer and 1.0 is float }} {{ 'a' is lower }}
{{ {'a': none}.get('a', 1) }} {{ {}.get('a') }} {{ {'a': 1}.values() | list }} {{ dict(a=1) }} {{ [1, 2].index(2) }}
{% for x in 'abc' if x != 'b' %}{{ loop.index }}{{ loop.revindex0 }}{{ loop.previtem }}{{ loop.last }}{% endfor %}
{% for a, (b, c) in [(1, 'xy')] %}{{ a, b, c, loop.cycle(8, 9) }}{% endfor %}{% for x in [] %}{% else %}e{% endfor %}
{% for i in range(9, 0, -2) %}{% if i == 7 %}{% continue %}{% elif i < 4 %}{% break %}{% endif %}{{ i }}{% endfor %}
{% set x = 1 %}{% for i in [1, 2] %}{{ x }}{% set x = 5 %}{{ x }}{% endfor %}{{ x }}{% with x = 2 %}{{ x }}{% endwith %}
{% set ns = namespace(n=0) %}{% for i in range(4) %}{% set ns.n = ns.n + i %}{% endfor %}{{ ns.n }}{{ ns.other }}
{% set a, b = 1, 2 %}{% set c | upper %}x{{ b }}{% endset %}{{ c }}{% filter trim | upper %} y {% endfilter %}
{% macro f(n, s='!' * 2) %}{{ n }}{{ f(n - 1, s=s) if n else s }}{{ late }}{% endmacro %}{% set late = 0 %}{{ f(2) }}
{% generation %}{{ strftime_now('%Y') | length }}{% endgeneration %}{{ tools }}{{ add_generation_prompt }}
"""


@pytest.fixture(scope="module")
def reference():
    utilities = pytest.importorskip("transformers.utils.chat_template_utils")

    def render(source, request):
        prompts, _ = utilities.render_jinja_template(
            [copy.deepcopy(request["messages"])],
            tools=request.get("tools"),
            chat_template=source,
            add_generation_prompt=request.get("add_generation_prompt", True),
            **{"bos_token": "", "eos_token": "", **request.get("chat_template_kwargs", {})},
        )
        return prompts[0]

    return render


@pytest.fixture
def arguments(tmp_path):
    def write(source, request):
        (tmp_path / "chat.jinja").write_bytes(source.encode())
        (tmp_path / "request.json").write_text(json.dumps(request))
        return "template", "--chat-template-file", tmp_path / "chat.jinja", "-f", tmp_path / "request.json"

    return write


@pytest.fixture(params=TEMPLATES)
def source(request, shared):
    return (shared / "data" / "chat-templates" / f"{request.param}.jinja").read_text()


@pytest.mark.parametrize("name", REQUESTS)
def test_published_templates(temper, reference, arguments, source, name):
    import jinja2

    try:
        expected = reference(source, REQUESTS[name])
    except jinja2.TemplateError as refusal:
        assert str(refusal) in temper.error(*arguments(source, REQUESTS[name]))
    else:
        assert temper(*arguments(source, REQUESTS[name])).stdout == expected


@pytest.mark.parametrize("snippet", SNIPPETS.strip("\n").split("\n"), ids=lambda snippet: snippet[:24])
def test_the_language(temper, reference, arguments, snippet):
    source = snippet.replace("⏎", "\n")
    assert temper(*arguments(source, REQUESTS["one turn"])).stdout == reference(source, REQUESTS["one turn"])


def test_history_as_clients_send_it(temper, reference, arguments, source):
    sent_call = call(1, "weather", json.dumps(WEATHER["function"]["arguments"], separators=(",", ":")))
    sent = [
        say("developer", SYSTEM["content"], name=None),
        say("user", [{"type": "text", "text": QUESTION["content"]}]),
        say("assistant", None, tool_calls=[sent_call]),
        RESULT,
        say("assistant", "Yes.", tool_calls=[], refusal=None),
        QUESTION,
    ]
    clean = [SYSTEM, *ONE_CALL, say("assistant", "Yes."), QUESTION]
    prompt = temper(*arguments(source, {"model": "any", "messages": sent, "tools": TOOLS})).stdout
    assert prompt == reference(source, {"messages": clean, "tools": TOOLS})


def test_a_second_system_message_is_rendered(temper, arguments, source):
    messages = [SYSTEM, QUESTION, say("assistant", "Yes."), say("system", "Now rhyme."), QUESTION]
    prompt = temper(*arguments(source, {"messages": messages})).stdout
    assert prompt.count("Be brief.") == prompt.count("Now rhyme.") == 1


def test_files_saved_on_windows(temper, reference, arguments, source):
    command = arguments("\ufeff" + source.replace("\n", "\r\n"), {})
    command[-1].write_bytes(json.dumps(REQUESTS["one call"], indent=1).replace("\n", "\r\n").encode("utf-8-sig"))
    assert temper(*command).stdout == reference(source, REQUESTS["one call"])
    command[-1].write_bytes(json.dumps(REQUESTS["one call"]).encode("utf-16"))
    assert "UTF-16" in temper.error(*command)


def test_the_real_model(temper, reference, real_model, arguments):
    source = json.loads((real_model / "tokenizer_config.json").read_text())["chat_template"]
    for name in ("one turn", "several turns"):
        expected = reference(source, REQUESTS[name])
        assert temper("template", "-m", real_model, "-f", arguments("", REQUESTS[name])[-1]).stdout == expected


def test_usage(temper, arguments):
    command = arguments("", REQUESTS["one turn"])
    assert "is empty" in temper.error(*command)
    temper("template", "-f", command[-1], status=2)
