"""Errors that a user can act on. Any other exception is a fault in Tilewright."""

from tilewright.errors import TilewrightError as TilewrightError


class ModelError(TilewrightError):
    """The model cannot be read, is invalid, or uses something that is not supported."""


class InputError(TilewrightError):
    """An argument, or an array given to a model, does not fit."""
