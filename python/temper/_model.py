import json
import operator
import os
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, SupportsIndex, TypedDict, Unpack

from temper import _native
from temper._errors import InvalidArgument
from temper._stream import Stream

StrPath = str | os.PathLike[str]


class GenerateOptions(TypedDict, total=False):
    """The keywords of Model.generate and Model.chat. The defaults are those of `temper run`."""

    max_tokens: int | None  # As many as the context holds.
    seed: int | None  # A random one.
    temperature: float  # 0.8; 0 takes the likeliest token.
    top_k: int  # 40
    top_p: float  # 0.95
    min_p: float  # 0.05
    repeat_last_n: int  # 64
    repeat_penalty: float  # 1
    frequency_penalty: float  # 0
    presence_penalty: float  # 0
    stop: str | Sequence[str] | None
    adapter_scales: Sequence[float] | None  # One for each adapter; by default, those that the model was opened with.
    ignore_eos: bool


def _assign(target: object, options: Mapping[str, object]) -> None:
    """None leaves the default."""
    for name, value in options.items():
        try:
            if value is not None:
                setattr(target, name, value)
        except TypeError:
            raise TypeError(f"{name} cannot be {reprlib.repr(value)}") from None


def _text(text: str) -> str:
    if not isinstance(text, str):
        raise TypeError(f"the text must be a str, not {type(text).__name__}")
    text.encode()  # Names a lone surrogate.
    return text


def _tokens(tokens: Iterable[SupportsIndex]) -> list[int]:
    if isinstance(tokens, bytes | bytearray):
        raise TypeError("bytes are neither text nor tokens: decode them first")
    ids = list(map(operator.index, tokens))
    if (largest := max(ids, key=abs, default=0)).bit_length() > 31:
        raise InvalidArgument(f"there is no token {largest}")
    return ids


def _as_json(value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise TypeError(f"a chat request cannot hold {reprlib.repr(value)}")
    return dict(value)


def download(reference: str) -> Path:
    """The path of "owner/name[:quant]" in the Hugging Face cache, into which it is downloaded if need be."""
    return Path(os.fsdecode(_native.download(_text(reference))))


class Model:
    """A GGUF file or a Hugging Face folder, loaded on a device. Any number of threads may use it at once.

    Each keyword that is None takes its default:

    device: "cpu", "cuda", "cuda:1", "cuda:0,cuda:1" or "metal". The fastest present.
    context: tokens in the KV cache, which streams share. The trained context, cut to fit.
    threads: on the CPU. One a physical core.
    parallel: streams that are generated at once, while others wait. 4.
    gpu_layers: as many as fit.
    cache_type_k, cache_type_v: "f16", the default, "bf16", "q8_0", "q5_1", "q5_0", "q4_1" or "q4_0".
    draft: a smaller model with the same vocabulary.
    speculation: "none", "draft-simple", "draft-mtp" or "ngram-simple". "draft-simple" with a draft, or else "none".
    max_draft: the most tokens drafted in a step. 15, the limit.
    min_draft: the fewest. 0, which lets drafting stop when it does not pay.
    chat_template: Jinja source, or "chatml". The model's own.
    adapters: LoRA adapters, each a path or a pair of a path and a scale.
    """

    def __init__(
        self,
        path: StrPath,
        *,
        device: str | None = None,
        context: int | None = None,
        threads: int | None = None,
        parallel: int | None = None,
        gpu_layers: int | None = None,
        cache_type_k: str | None = None,
        cache_type_v: str | None = None,
        draft: StrPath | None = None,
        speculation: str | None = None,
        max_draft: int | None = None,
        min_draft: int | None = None,
        chat_template: str | None = None,
        adapters: Iterable[StrPath | tuple[StrPath, float]] = (),
    ) -> None:
        options = _native.ModelOptions()
        plain = {
            "device": device,
            "context": context,
            "threads": threads,
            "parallel": parallel,
            "gpu_layers": gpu_layers,
            "cache_type_k": cache_type_k,
            "cache_type_v": cache_type_v,
            "speculation": speculation,
            "max_draft": max_draft,
            "min_draft": min_draft,
            "chat_template": chat_template,
        }
        _assign(options, plain)
        if draft is not None:
            options.set_draft(os.fsencode(draft))
        if isinstance(adapters, str | os.PathLike):
            raise TypeError("adapters must be a list, not one path")
        for adapter in adapters:
            file, scale = (adapter, 1.0) if isinstance(adapter, str | os.PathLike) else adapter
            options.add_adapter(os.fsencode(file), float(scale))
        self._open: _native.Model | None = _native.Model(os.fsencode(path), options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Frees the model's memory, as soon as none of its streams is left."""
        self._open = None

    @property
    def _model(self) -> _native.Model:
        if (model := self._open) is None:
            raise InvalidArgument("the model is closed")
        return model

    @property
    def context(self) -> int:
        return self._model.context()

    @property
    def vocabulary_size(self) -> int:
        return self._model.vocabulary_size()

    @property
    def device(self) -> str:
        return self._model.device()

    def tokenize(self, text: str, *, add_bos: bool = True, parse_special: bool = True) -> list[int]:
        """Turn `parse_special` off for text that is not trusted: it then cannot spell a control token."""
        return self._model.tokenize(_text(text), bool(add_bos), bool(parse_special))

    def detokenize(self, tokens: Iterable[SupportsIndex], *, show_special: bool = False) -> str:
        return self._model.detokenize(_tokens(tokens), bool(show_special))

    def tokenize_chat(
        self,
        messages: Sequence[Mapping[str, Any]],
        *,
        tools: Sequence[Mapping[str, Any]] | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
    ) -> list[int]:
        """The prompt for the next reply. The arguments are as in OpenAI's API."""
        request = {"messages": messages, "tools": tools, "chat_template_kwargs": chat_template_kwargs}
        return self._model.tokenize_chat_json(json.dumps(request, default=_as_json))

    def generate(self, prompt: str | Iterable[SupportsIndex], **options: Unpack[GenerateOptions]) -> Stream:
        """Starts to continue a text or a list of tokens, as it is. Streams that overlap run in one batch."""
        if unknown := options.keys() - GenerateOptions.__optional_keys__:
            raise TypeError(f"there is no option {min(unknown)}")
        if isinstance(stop := options.get("stop"), str):
            options["stop"] = [stop]
        native = _native.GenerateOptions()
        _assign(native, options)
        tokens = self.tokenize(prompt) if isinstance(prompt, str) else _tokens(prompt)
        return Stream(self._model.generate(tokens, native))

    def chat(
        self,
        messages: Sequence[Mapping[str, Any]],
        *,
        tools: Sequence[Mapping[str, Any]] | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        **options: Unpack[GenerateOptions],
    ) -> Stream:
        """Starts to reply to a conversation: [{"role": "user", "content": "Hello"}]."""
        prompt = self.tokenize_chat(messages, tools=tools, chat_template_kwargs=chat_template_kwargs)
        return self.generate(prompt, **options)
