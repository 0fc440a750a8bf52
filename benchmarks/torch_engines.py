"""A reference model as a PyTorch module: eager, and under `torch.compile`. Each imports its libraries on request."""

# ruff: noqa: PLC0415

import importlib
from dataclasses import dataclass, field
from typing import Any

from tilewright.bench.engines import BenchCase, Engine, Run, Values

MINILM = "sentence-transformers/all-MiniLM-L6-v2"  # What the reference model of that name was exported from.


def network(name: str) -> Any:
    import numpy as np
    import transformers
    from make_models import called, network_named, tokens

    if name != "minilm":
        return network_named(name)
    ids, mask = tokens(128), (np.arange(128) < 120).astype(np.int64)[None]
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    return called(transformers.AutoModel.from_pretrained(MINILM, add_pooling_layer=False), inputs)


@dataclass(frozen=True)
class Torch(Engine):
    """The workload's model is a name, and it brings its own inputs. Without a `backend` it runs eagerly."""

    name: str
    backend: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)

    def interpreter(self) -> tuple[str, dict[str, str]]:
        return super().interpreter()[0], self.environment

    def import_libraries(self) -> None:
        importlib.import_module("make_models")

    def open(self, workload: BenchCase) -> Run:
        import torch

        torch.set_num_threads(workload.threads)
        net = network(workload.model)
        tensors = [torch.from_numpy(array) for array in net.inputs.values()]
        module = torch.compile(net.module, backend=self.backend, options=self.options) if self.backend else net.module

        def run(_: Values) -> Values:
            with torch.no_grad():
                return {"output": module(*tensors).numpy()}

        return run
