"""What can go wrong with a tuning log."""

from tilewright.base.errors import TilewrightError


class LogError(TilewrightError):
    """The log cannot be opened, read or written."""


class MissingLogError(LogError):
    """Nothing has been written there yet."""


class UnavailableLogError(LogError):
    """The disk or the server has failed, and not the question."""
