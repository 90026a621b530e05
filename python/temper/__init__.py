"""Runs GGUF language models on CUDA, Metal and CPUs."""

from temper import _native
from temper._errors import Error, InvalidArgument, OutOfMemory

__all__ = ["Error", "InvalidArgument", "OutOfMemory"]
__version__ = _native.version()
