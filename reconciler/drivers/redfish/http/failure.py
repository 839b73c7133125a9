"""The exceptions for a failed request. Each says whether a write may have landed all the same."""


class Failure(Exception):
    """Nothing more is asked of the service in this call. The message names neither the node nor its address."""


class WritingStopped(Failure):
    """`may_write` has said no. What was sent before is still read back."""

    def __init__(self) -> None:
        super().__init__("not sent, because the pass stopped writing")


class NoConnection(Failure):
    """The service could not be reached, so nothing was sent."""


class ConnectionLost(Failure):
    """A request went out and no usable reply came back, so a write may have landed."""


class NoAnswer(ConnectionLost):
    """No reply in time."""


class TooManyRequests(Exception):
    """The service turned away one of a call's requests that ran side by side. It is to be tried again alone."""

    def __init__(self, *, lost: bool = False, remember: bool = True) -> None:
        super().__init__()
        self.lost = lost
        """A write may have landed all the same."""
        self.remember = remember
        """False where one sick GPU would explain it just as well."""


class Unreadable(Exception):
    """One resource cannot be read, though others may be."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status
