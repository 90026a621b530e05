import dataclasses
import threading
from typing import Literal, Self

from temper import _native

Finish = Literal["end_token", "stop_string", "max_tokens", "context_full", "cancelled"]

# By their codes in temper/model.h.
_FINISHES: tuple[Finish | None, ...] = (None, "end_token", "stop_string", "max_tokens", "context_full", "cancelled")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reply:
    """All that has been read from a stream. The three counts are known at the end, unless it was cancelled."""

    text: str
    tokens: list[int]  # All that were drawn, so with the end token or the stop string.
    finish: Finish | None  # None before the end.
    reused_tokens: int  # Of the prompt, those that were found in the cache.
    drafted_tokens: int
    accepted_tokens: int


class Stream:
    """A reply that is being generated, as an iterator over its pieces of text.

    Generation runs ahead of the reader. Dropping the stream cancels it, as does Ctrl-C while it is being read.
    """

    def __init__(self, native: _native.Stream) -> None:
        self._native = native
        self._reading = threading.RLock()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        try:
            with self._reading:
                text = self._native.next()
        except BaseException:
            self.cancel()
            raise
        if text is None:
            raise StopIteration
        return text

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.cancel()

    def read(self) -> Reply:
        """Reads to the end."""
        with self:
            for _ in self:
                pass
        return self.reply

    @property
    def reply(self) -> Reply:
        with self._reading:
            reply = self._native.reply()
        return Reply(
            text=reply.text,
            tokens=reply.tokens,
            finish=_FINISHES[reply.finish],
            reused_tokens=reply.reused_tokens,
            drafted_tokens=reply.drafted_tokens,
            accepted_tokens=reply.accepted_tokens,
        )

    def cancel(self) -> None:
        """Ends the stream at once, and drops what is unread. Any thread may call it."""
        self._native.cancel()
