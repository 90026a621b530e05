from typing import Literal, get_args

from temper import _native
from temper._errors import InvalidArgument

LogLevel = Literal["debug", "info", "warning", "silent"]  # In the order of their codes in temper/status.h.


def set_log_level(level: LogLevel) -> None:
    """Messages at this level and above go to standard error. The default is "info"."""
    levels = get_args(LogLevel)
    if level not in levels:
        raise InvalidArgument(f"the log level is {level!r}; it must be one of {', '.join(levels)}")
    _native.set_log_level(levels.index(level))
