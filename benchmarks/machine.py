"""What this machine can do at best: small native loops, launched through the runtime's own thread pool."""

import statistics
from collections.abc import Sequence

import numpy as np

from tilewright.bench.probe import warm_runs
from tilewright.compiler.backend import jit
from tilewright.compiler.build.code import Interface
from tilewright.compiler.build.script import ScriptWriter
from tilewright.compiler.ir.dtype import Array
from tilewright.compiler.runtime.host import resolve_target
from tilewright.compiler.runtime.library import Library
from tilewright.compiler.runtime.linker import link
from tilewright.compiler.runtime.memory import address_of, allocate

TARGET = resolve_target()
LANES = TARGET.vector_bytes // 4

SPARE_REGISTERS = 4
PEAK_STEPS = 2**18  # About a millisecond, so that some run is undisturbed.
STREAMS, STREAMED_BYTES = 4, 2**30  # Several streams keep more misses in flight. The size is far beyond any cache.
BARRIER_STEPS, BARRIERS = 2000, 200  # A task takes some microseconds, so that the caller cannot do the others' too.


def fma_peak(threads: int, seconds: float) -> float:
    """Operations per second, in the best run. There are enough independent chains to hide the latency."""
    chains = TARGET.vector_registers - SPARE_REGISTERS
    times = _time(_loop(chains, PEAK_STEPS), _filled(TARGET.vector_bytes * chains), threads, seconds)
    return 2 * LANES * chains * PEAK_STEPS * threads / min(times)


def bandwidth(threads: int, seconds: float) -> float:
    """Bytes read from memory per second, in the best run."""
    steps = STREAMED_BYTES // (threads * STREAMS * TARGET.vector_bytes) - 5  # Not a power of two: streams would alias.
    times = _time(_loop(STREAMS, steps, streaming=True), _filled(STREAMED_BYTES), threads, seconds)
    return steps * threads * STREAMS * TARGET.vector_bytes / min(times)


def barrier_seconds(threads: int, seconds: float) -> float:
    """What it adds to a task to start one on each thread and wait for all.

    The task is one chain, which waits on its own latency, so threads that share a core do not slow each other.
    """
    code, data = _loop(1, BARRIER_STEPS), _filled(TARGET.vector_bytes)
    shared, alone = (statistics.median(_time(code, data, count, seconds, BARRIERS)) for count in (threads, 1))
    return (shared - alone) / BARRIERS


def _filled(size: int) -> Array:
    data = allocate(size, "a measurement").view(np.float32)
    data.fill(0.5)
    return data


def _time(code: str, data: Array, threads: int, seconds: float, launches: int = 1) -> Sequence[float]:
    """Each launch has one task for each thread."""
    library, writer = Library(link([jit.compile_object(code, TARGET)])), ScriptWriter()
    interface = Interface(sizes=(), tasks=threads, grain=1, parallel=True, scratch_bytes=0, packings=(None,))
    with writer.loop(launches):
        writer.launch(0, library["loop"], interface, [address_of(data)], [], threads)
    script = writer.finish([])
    return warm_runs(lambda: script(()), seconds)


def _loop(chains: int, steps: int, streaming: bool = False) -> str:
    """A kernel that repeats `chain = chain * x + x`. Either x is one register, or each chain streams its own."""
    vector = f"<{LANES} x float>"
    fma = f"@llvm.fmuladd.v{LANES}f32"
    starts, phis, body, ends = [], [], [], []
    for n in range(chains):
        x = f"%x{n}" if streaming else "%x"
        starts.append(f"%start{n} = load volatile {vector}, ptr %data")
        phis.append(f"%chain{n} = phi {vector} [%start{n}, %entry], [%next{n}, %loop]")
        if streaming:
            body.append(f"%at{n} = getelementptr {vector}, ptr %row, i64 {n * steps}")
            body.append(f"{x} = load {vector}, ptr %at{n}")
        body.append(f"%next{n} = call {vector} {fma}({vector} %chain{n}, {vector} {x}, {vector} {x})")
        ends.append(f"store volatile {vector} %next{n}, ptr %sink")
    return "\n".join(
        [
            f"declare {vector} {fma}({vector}, {vector}, {vector})",
            "define i32 @loop(ptr %buffers, ptr %sizes, i64 %begin, i64 %end, ptr %scratch) {",
            "entry:",
            f"%sink = alloca {vector}",
            "%data = load ptr, ptr %buffers",
            f"%x = load {vector}, ptr %data",
            f"%own = getelementptr [{chains * steps} x {vector}], ptr %data, i64 %begin",
            *starts,
            "br label %loop",
            "loop:",
            "%step = phi i64 [0, %entry], [%following, %loop]",
            *phis,
            f"%row = getelementptr {vector}, ptr %own, i64 %step",
            *body,
            "%following = add i64 %step, 1",
            f"%more = icmp ult i64 %following, {steps}",
            "br i1 %more, label %loop, label %done",
            "done:",
            *ends,
            "ret i32 0",
            "}",
        ]
    )
