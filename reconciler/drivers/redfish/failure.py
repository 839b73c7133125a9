"""Why a request, or a whole visit to a service, came to nothing."""


class Failure(Exception):
    """Nothing more is asked of the service in this call. The message names neither the node nor its address."""


class Lost(Failure):
    """A request went out and no usable reply came back, so a write may have landed."""


class Silence(Lost):
    """No reply in time."""


class Unreadable(Exception):
    """One resource cannot be read, though others may be."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status
