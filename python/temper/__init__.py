"""Runs GGUF language models on CUDA, Metal and CPUs."""

from temper import _native, ops
from temper._errors import Error, InvalidArgument, OutOfMemory
from temper._log import set_log_level
from temper._model import GenerateOptions, Model, download
from temper._stream import Reply, Stream

__all__ = [
    "Error",
    "GenerateOptions",
    "InvalidArgument",
    "Model",
    "OutOfMemory",
    "Reply",
    "Stream",
    "download",
    "ops",
    "set_log_level",
]
__version__ = _native.version()
