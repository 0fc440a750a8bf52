"""Compares the models that zoo.py writes with ONNX Runtime. Each is compiled without shapes."""

import argparse
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
from loads import next_step
from tables import print_table

import tilewright
from tilewright.cli.output import tell
from tilewright.inspect.agreement import Criterion, usual_tolerance
from tilewright.interop import archives

Arrays = Mapping[str, np.ndarray]
Run = Callable[[Arrays], Arrays]

GENERATED_TOKENS = 8
WARM_STEPS = 2  # The prompt with an empty cache, and the first single token, may each need a variant.

# Tensors whose last bits decide the output. Kokoro takes the sine of a phase that has grown to thousands of
# radians. Then it feeds the angles of a spectrum to a convolution, and the sign of an imaginary part that is zero but
# for rounding turns such an angle from pi to -pi.
ILL_CONDITIONED = {
    "kokoro": (
        "/decoder/decoder/generator/m_source/l_sin_gen/Resize_1_output_0",
        "/decoder/decoder/generator/STFT_output_0",
    )
}


class MismatchError(Exception):
    pass


def onnx_runtime(model: Path | bytes) -> Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model, options)
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, dict(inputs)), strict=True))


def largest_difference(model: tilewright.Model, inputs: Arrays, expected: Arrays) -> float:
    actual = model.run(inputs)
    agreements = Criterion(usual_tolerance(model.variant_for(inputs))).judge(actual, expected)
    for found in agreements:
        if not found.agrees:
            raise MismatchError(f"{found.output!r} differs by {found.error:.1e}")
    return max(found.error for found in agreements)


def check_generation(model: tilewright.Model, peer: Run, prompt: Arrays) -> str:
    """Each engine goes on from its own cache."""
    ours = theirs = prompt
    for step in range(GENERATED_TOKENS):
        compiles = model.compiles
        ours, theirs = next_step(ours, model.run(ours)), next_step(theirs, peer(theirs))
        if not np.array_equal(ours["input_ids"], theirs["input_ids"]):
            raise MismatchError(f"token {step} is {ours['input_ids'].item()}, not {theirs['input_ids'].item()}")
        if step >= WARM_STEPS and model.compiles > compiles:
            raise MismatchError(f"token {step} needed a compile")
    return f"generates the same {GENERATED_TOKENS} tokens"


def exposed(path: Path, tensors: Sequence[str]) -> onnx.ModelProto:
    proto = onnx.load(path)
    proto.graph.output.extend(
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in tensors
    )
    return proto


def check_in_stages(path: Path, samples: Sequence[Arrays], cuts: Sequence[str]) -> list[object]:
    """Each cut tensor is compared as an output, and its readers get ONNX Runtime's value as an input."""
    proto = exposed(path, cuts)
    peer = onnx_runtime(proto.SerializeToString())
    for node in proto.graph.node:
        node.input[:] = [f"{name}/given" if name in cuts else name for name in node.input]
    for name in cuts:
        proto.graph.input.append(onnx.helper.make_tensor_value_info(f"{name}/given", onnx.TensorProto.FLOAT, None))
    model, differences = tilewright.compile(proto, records="ignore"), []
    for inputs in samples:
        expected = peer(inputs)
        given = {f"{name}/given": expected[name] for name in cuts}
        differences.append(largest_difference(model, {**inputs, **given}, expected))
    return [len(samples), model.compiles, f"{max(differences):.1e}", f"in {len(cuts) + 1} stages, NOT as a whole"]


def check(path: Path, samples: Sequence[Arrays]) -> list[object]:
    if path.stem in ILL_CONDITIONED:
        return check_in_stages(path, samples, ILL_CONDITIONED[path.stem])
    model, peer = tilewright.compile(path, records="ignore"), onnx_runtime(path)
    difference = max(largest_difference(model, inputs, peer(inputs)) for inputs in samples)
    has_cache = any(name.startswith("past.") for name in samples[-1])
    note = check_generation(model, peer, samples[-1]) if has_cache else ""
    return [len(samples), model.compiles, f"{difference:.1e}", note]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="the models to check; by default all in the folder")
    arguments = parser.parse_args()
    rows, failed = [], False
    for name in arguments.names or sorted(path.stem for path in arguments.folder.glob("*.onnx")):
        samples = [archives.read(path) for path in sorted(arguments.folder.glob(f"{name}.*.npz"))]
        try:
            if not samples:
                raise MismatchError("it has no samples: run zoo.py")
            rows.append([name, *check(arguments.folder / f"{name}.onnx", samples)])
        except (MismatchError, tilewright.TilewrightError) as error:
            rows.append([name, len(samples), "", "", f"FAILED: {error}"])
            failed = True
        tell(" ".join(map(str, rows[-1])))
    print_table(["Model", "Sizes", "Compiles", "Largest difference", "Note"], rows)
    sys.exit(failed)


if __name__ == "__main__":
    main()
