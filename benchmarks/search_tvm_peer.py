"""MetaSchedule's side of search_tvm.py, run in TVM's environment. It prints a line for each trial until killed."""

import importlib
import json
import statistics
import sys
import time

import tvm
from tvm import te
from tvm.ir.utils import derived_object
from tvm.s_tir import meta_schedule as ms
from tvm.s_tir.transform import RemoveWeightLayoutRewriteBlock


def product(rows, depth, columns):
    x, w = te.placeholder((rows, depth), name="x"), te.placeholder((depth, columns), name="w")
    k = te.reduce_axis((0, depth))
    return x, w, computed((rows, columns), lambda i, j: te.sum(x[i, k] * w[k, j], k), w)


def convolution(side, channels, filters, stride):
    x, w = te.placeholder((side, side, channels), name="x"), te.placeholder((3, 3, channels, filters), name="w")
    r, s, c = (te.reduce_axis((0, extent)) for extent in (3, 3, channels))
    shape = (*[(side - 3) // stride + 1] * 2, filters)
    return (
        x,
        w,
        computed(shape, lambda i, j, f: te.sum(x[i * stride + r, j * stride + s, c] * w[r, s, c, f], [r, s, c]), w),
    )


def depthwise(side, channels):
    x, w = te.placeholder((side, side, channels), name="x"), te.placeholder((3, 3, channels), name="w")
    r, s = te.reduce_axis((0, 3)), te.reduce_axis((0, 3))
    return (
        x,
        w,
        computed((side - 2, side - 2, channels), lambda i, j, c: te.sum(x[i + r, j + s, c] * w[r, s, c], [r, s]), w),
    )


def computed(shape, element, weights):
    """MetaSchedule may lay the weights out as it likes, outside the timed code."""
    return te.compute(shape, element, name="y", attrs={"layout_free_placeholders": [weights]})


def build(module, target, _parameters):
    """As the default, less its import of tensor intrinsics: that takes many seconds each round, and floats use none."""
    return tvm.driver.build(RemoveWeightLayoutRewriteBlock(skip_tensor_rewrite=True)(module), target=target)


def main(kind, sizes, cores, folder):
    operands = {"product": product, "convolution": convolution, "depthwise": depthwise}[kind](*sizes)
    target = tvm.target.Target({"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu(), "num-cores": 1})

    @derived_object
    class Tell(ms.measure_callback.PyMeasureCallback):
        def apply(self, scheduler, task, candidates, built, results):
            for result in results:
                seconds = None if result.error_msg else statistics.mean(map(float, result.run_secs))
                print("trial", json.dumps([time.monotonic() - start, seconds]), flush=True)

    importlib.import_module("tvm.s_tir.tensor_intrin")  # Slow, so before the clock starts.
    print("start", tvm.__version__, flush=True)
    start = time.monotonic()
    ms.tune_tir(
        te.create_prim_func(list(operands)),
        target,
        folder,
        max_trials_global=10**6,
        # The defaults suit hours of tuning. With them, one round would not end within half a minute.
        num_trials_per_iter=8,
        strategy=ms.search_strategy.EvolutionarySearch(population_size=64, init_min_unmeasured=16, genetic_num_iters=2),
        builder=ms.builder.LocalBuilder(max_workers=cores, f_build=build),
        runner=ms.runner.LocalRunner(evaluator_config=ms.runner.EvaluatorConfig(min_repeat_ms=20)),
        measure_callbacks=[Tell(), *ms.measure_callback.MeasureCallback.create("default")],
        num_tuning_cores=cores,
        seed=0,
    )


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
