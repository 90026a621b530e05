class Error(Exception):
    """A failure of Temper. The message is one line, and names the cause."""


class InvalidArgument(Error, ValueError):
    """The call was at fault, and has changed nothing."""


class OutOfMemory(Error, MemoryError):
    """The host or a device has too little memory."""
