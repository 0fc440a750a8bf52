"""What an export's object, its header and its callers agree on."""

from __future__ import annotations

from enum import IntEnum

# A tensor is 64-bit words on every target: the address of its data, its bytes, and then its shape.
DATA, BYTES, SHAPE = range(3)
NO_AXIS = -1  # Fills an output's shape beyond its rank.


class Status(IntEnum):
    OK = 0
    BAD_ARGUMENT = 1
    WRONG_CPU = 2
    UNREADABLE_WEIGHTS = 3
    WRONG_WEIGHTS = 4
    DAMAGED_WEIGHTS = 5
    BAD_SHAPE = 6
    SMALL_BUFFER = 7
    NO_MEMORY = 8
    STOPPED = 9
    BAD_VALUE = 32  # And up: one for each check of a value in the model.


MESSAGES = {
    Status.OK: "no error",
    Status.BAD_ARGUMENT: "a pointer is null or misaligned, an output overlaps a tensor, or the model is not ready",
    Status.WRONG_CPU: "this CPU lacks instructions that the model was compiled for",
    Status.UNREADABLE_WEIGHTS: "the weights file cannot be read",
    Status.WRONG_WEIGHTS: "the weights do not belong to this build of the model",
    Status.DAMAGED_WEIGHTS: "the weights are cut short or damaged",
    Status.BAD_SHAPE: "the model was not exported for inputs of these shapes",
    Status.SMALL_BUFFER: "a tensor has fewer bytes than its shape needs",
    Status.NO_MEMORY: "there is not enough memory for the weights or the intermediate results",
    Status.STOPPED: "the caller has stopped the run",
    Status.BAD_VALUE: "the model has met a value that it cannot take, such as an index out of range",
}


def entry_points(name: str, freestanding: bool) -> dict[str, str]:
    """The symbol of each function that the header declares."""
    own = ("init", "run_in") if freestanding else ("open", "run", "run_until", "close")
    return {function: f"{name}_{function}" for function in (*own, "plan", "message")}
