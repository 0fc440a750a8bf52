"""The only functions that Dask sees. Their work stays pickled, so a scheduler never loads the compiler or a model."""

from __future__ import annotations

import pickle
import platform


def hold(errand: bytes) -> object:
    """The result stays on the worker, for as long as the job keeps its future."""
    function, arguments = pickle.loads(errand)
    return function(*arguments)


def run(errand: bytes, *held: object) -> bytes:
    """A result, an error, and the name of the machine, pickled."""
    function, arguments, expected = pickle.loads(errand)
    try:
        return pickle.dumps((function(*held, *arguments), None, platform.node()))
    except expected as error:
        return pickle.dumps((None, error, platform.node()))
