"""The errors that users are meant to read."""

from collections.abc import Iterable


class PlenorigError(Exception):
    """Something the user can put right. The message is one line that names the cause."""


class WriteError(PlenorigError, OSError):
    """A result could not be stored. Make it as an `OSError`, from a number, a reason and a path."""

    def __str__(self) -> str:
        return f"cannot write {self.filename}: {self.strerror}"


class CancelledError(Exception):
    """Raised by a progress callback to stop the job that called it."""


def require_within(
    what: str, values: float | Iterable[float], low: float, high: float, unit: str = ""
) -> None:
    """Reject a number outside its range, or any of several. NaN is outside every range."""
    for value in values if isinstance(values, Iterable) else [values]:
        if not low <= value <= high:
            raise PlenorigError(f"{what} must be from {low:g} to {high:g} {unit}".strip() + f", not {value}")
