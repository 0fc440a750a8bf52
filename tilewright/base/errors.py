"""Errors that a user can act on. Any other exception is a fault in Tilewright."""


class TilewrightError(Exception):
    """Says what is wrong and, in `remedy`, what to do about it."""

    def __init__(self, message: str, remedy: str = "") -> None:
        super().__init__(message, remedy)
        self.message, self.remedy = message, remedy

    def __str__(self) -> str:
        return f"{self.message}\n  try: {self.remedy}" if self.remedy else self.message


class ModelError(TilewrightError):
    """The model cannot be read, is invalid, or uses something that is not supported."""


class InputError(TilewrightError):
    """An argument, or an array given to a model, does not fit."""
