"""How a measurement ends without a time."""

from gemmtune.errors import GemmtuneError
from gemmtune.records.values import Status


class Failure(Exception):
    """The candidate is at fault. It costs one trial."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(status, message)
        self.status = status
        self.message = message


class Unmeasurable(GemmtuneError):
    """No candidate can be measured on this shape here. The rest of a list can go on."""
