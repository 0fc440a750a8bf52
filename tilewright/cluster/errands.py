"""The only functions that Dask sees. Their work stays pickled, so a scheduler never loads the compiler or a model."""

from __future__ import annotations

import pickle


def hold(errand: bytes) -> object:
    """The result stays on the worker, for as long as the job keeps its future."""
    function, arguments = pickle.loads(errand)
    return function(*arguments)


def run(errand: bytes, *held: object) -> bytes:
    """The pickled pair of a result and an error."""
    function, arguments, expected = pickle.loads(errand)
    try:
        return pickle.dumps((function(*held, *arguments), None))
    except expected as error:
        return pickle.dumps((None, error))
