"""Gives a classifier's results the form that its model declares: strings for labels, and a dict for each row."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tilewright.base.errors import ModelError
from tilewright.compiler.ir.dtype import Array
from tilewright.compiler.ports import Labels
from tilewright.compiler.runtime.outputs import Outputs


def labelled(outputs: Outputs, labels: Mapping[str, Labels]) -> Outputs:
    for name, (texts, is_map) in labels.items():
        if not is_map:
            outputs[name] = np.asarray(np.array(texts, object)[outputs[name]], object)
        else:
            outputs[name] = _zipped(name, texts, outputs[name])
    return outputs


def _zipped(name: str, keys: tuple[int | str, ...], scores: Array) -> list[dict[Any, float]]:
    if scores.ndim not in (1, 2) or scores.shape[-1] != len(keys):
        raise ModelError(f"the output {name!r} has {len(keys)} class labels for scores of shape {list(scores.shape)}")
    return [dict(zip(keys, row)) for row in (scores if scores.ndim == 2 else scores[None]).tolist()]  # noqa: B905 - slow
