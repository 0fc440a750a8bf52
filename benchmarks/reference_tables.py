"""The results of reference.py as Markdown."""

import statistics
from collections.abc import Callable, Mapping

from method import ORT, Result, print_conditions, show_agreement, show_median
from tables import print_table

from tilewright.base.text import show_bytes, show_count, show_seconds
from tilewright.bench.rounds import RoundTimes, Spread

MODELS = (
    *("minilm", "minilm_int8", "resnet50", "mobilenet_v2", "vit_base"),
    *("distilgpt2", "whisper_tiny_encoder", "lstm", "dcgan", "piper"),
)

OPENVINO = "openvino"

Rows = Mapping[tuple[str, int], Result]


def timing(result: Result, engine: str) -> RoundTimes:
    return RoundTimes(**result["timings"][engine])


def speed(result: Result, engine: str, peer: str = ORT.name) -> Spread:
    return timing(result, engine).speed_over(timing(result, peer))


def mean_speed(results: Mapping[str, Result], engine: str, peer: str = ORT.name) -> float:
    return statistics.geometric_mean(speed(result, engine, peer).median for result in results.values())


def by_threads(rows: Rows) -> dict[int, dict[str, Result]]:
    counts = sorted({threads for _, threads in rows})
    return {count: {name: result for (name, threads), result in rows.items() if threads == count} for count in counts}


def print_tables(rows: Rows) -> None:
    print_conditions(rows.values())
    if not rows:
        return
    budgets = " or ".join(dict.fromkeys(f"{result['budget']:g} s" for result in rows.values()))
    print(f"Each model was tuned into an empty log, with a budget of {budgets}.\n")
    _print_summary(by_threads(rows))
    print_table(
        [
            "Model",
            "Threads",
            "Difference",
            "ORT",
            "Tuned",
            "Untuned over ORT",
            "Tuned over ORT",
            "Tuned over untuned",
            "Tuned over OpenVINO",
        ],
        [[*case, *_speeds(result)] for case, result in rows.items()],
    )
    print("Cold compile is untuned / tuned. The other pairs are Tilewright / ONNX Runtime. Memory is net of imports.\n")
    print_table(
        ["Model", "Threads", "Tuning", "Cold compile", "Warm start-up", "Peak memory", "Memory over ORT", "Imports"],
        [[*case, *_costs(result)] for case, result in rows.items()],
    )
    if with_pytorch := {case: result for case, result in rows.items() if "pytorch" in result["timings"]}:
        _print_pytorch(with_pytorch)
    for (name, threads), result in rows.items():
        for note in result["notes"]:
            print(f"- {name}, {show_count(threads, 'thread')}: {note}")


def _print_summary(groups: Mapping[int, Mapping[str, Result]]) -> None:
    figures: dict[str, Callable[[Result], float]] = {
        "Untuned over ORT": lambda result: speed(result, "untuned").median,
        "Tuned over ORT": lambda result: speed(result, "tuned").median,
        "Tuned over the faster of ORT and OpenVINO": lambda result: min(
            speed(result, "tuned", peer).median for peer in (ORT.name, OPENVINO) if peer in result["timings"]
        ),
    }
    rows = []
    for threads, results in groups.items():
        for title, figure in figures.items():
            ratios = {name: figure(result) for name, result in results.items()}
            slowest = min(ratios, key=ratios.__getitem__)
            mean = statistics.geometric_mean(ratios.values())
            rows.append([title, threads, f"{mean:.2f}x", f"{ratios[slowest]:.2f}x ({slowest})"])
    print_table(["Speed", "Threads", "Geometric mean", "The slowest"], rows)


def _speeds(result: Result) -> list[object]:
    return [
        show_agreement(result["agreements"][engine] for engine in ("untuned", "tuned")),
        *(show_median(timing(result, engine).run_seconds) for engine in (ORT.name, "tuned")),
        speed(result, "untuned"),
        speed(result, "tuned"),
        speed(result, "tuned", "untuned"),
        speed(result, "tuned", OPENVINO) if OPENVINO in result["timings"] else "-",
    ]


def _costs(result: Result) -> list[object]:
    tuned, peer = timing(result, "tuned"), timing(result, ORT.name)
    return [
        show_seconds(result["tuning_seconds"]),
        " / ".join(map(show_seconds, result["cold_seconds"].values())),
        " / ".join(show_seconds(each.startup_seconds) for each in (tuned, peer)),
        " / ".join(show_bytes(each.peak_bytes) for each in (tuned, peer)),
        f"{tuned.peak_bytes / max(peer.peak_bytes, 1):.2f}x",
        " / ".join(f"{show_seconds(each.import_seconds)}, {show_bytes(each.import_bytes)}" for each in (tuned, peer)),
    ]


def _print_pytorch(rows: Rows) -> None:
    table = []
    for threads, results in by_threads(rows).items():
        for name, result in results.items():
            times = [show_median(timing(result, engine).run_seconds) for engine in ("pytorch", "tuned")]
            difference = show_agreement([result["agreements"]["pytorch"]])
            table.append([name, threads, difference, *times, speed(result, "tuned", "pytorch")])
        table.append(["Geometric mean", threads, "", "", "", f"{mean_speed(results, 'tuned', 'pytorch'):.2f}x"])
    print_table(["Model", "Threads", "PyTorch's difference", "PyTorch", "Tuned", "Tuned over PyTorch"], table)
