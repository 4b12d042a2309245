"""The errors that tenlift raises."""


class Error(Exception):
    """The base of every error that tenlift raises.

    `kind` is for programs: parse, graph, unsupported, schedule, input, runtime, host, cancelled, limit, io or internal.
    """

    __module__ = "tenlift"

    def __init__(self, message: str, kind: str = "graph") -> None:
        super().__init__(message)
        self.kind = kind


class TracingError(Error, TypeError):
    """Python code asked for the contents of something that has none until the compiled program runs."""

    __module__ = "tenlift"
