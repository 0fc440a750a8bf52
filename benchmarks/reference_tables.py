"""The results of reference.py as Markdown, and whether they reach the project's targets."""

import statistics
from collections.abc import Callable, Mapping

from method import ORT, Result, print_conditions, show_agreement, show_median
from tables import print_table, verdict

from tilewright.base.text import show_bytes, show_count, show_seconds
from tilewright.bench.rounds import RoundTimes, Spread

MODELS = (
    *("minilm", "minilm_int8", "resnet50", "mobilenet_v2", "vit_base"),
    *("distilgpt2", "whisper_tiny_encoder", "lstm", "dcgan", "piper"),
)

TUNED_MEAN, TUNED_SLOWEST, UNTUNED_MEAN = 1.2, 1.0, 0.9
STARTUP_SLACK_SECONDS, COLD_SECONDS = 0.1, 20
MEMORY_RATIO, MEMORY_SLACK_BYTES = 1.1, 50e6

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
    _print_targets(by_threads(rows))
    print_table(
        ["Model", "Threads", "Difference", "ORT", "Tuned", "Untuned over ORT", "Tuned over ORT", "Tuned over untuned"],
        [[*case, *_speeds(result)] for case, result in rows.items()],
    )
    print("Cold compile is untuned / tuned. The other pairs are Tilewright / ONNX Runtime, net of imports.\n")
    print_table(
        ["Model", "Threads", "Tuning", "Cold compile", "Warm start-up", "Peak memory", "Memory over ORT", "Imports"],
        [[*case, *_costs(result)] for case, result in rows.items()],
    )
    if with_pytorch := {case: result for case, result in rows.items() if "pytorch" in result["timings"]}:
        _print_pytorch(with_pytorch)
    for (name, threads), result in rows.items():
        for note in result["notes"]:
            print(f"- {name}, {show_count(threads, 'thread')}: {note}")


def _print_targets(groups: Mapping[int, Mapping[str, Result]]) -> None:
    figures: list[tuple[str, str, Callable[[Mapping[str, Result]], tuple[str, bool]]]] = [
        ("Tuned over ORT, geometric mean", f"{TUNED_MEAN}x", lambda results: _mean(results, "tuned", TUNED_MEAN)),
        ("Tuned over ORT, the slowest", f"{TUNED_SLOWEST}x", _slowest),
        ("Untuned over ORT, geometric mean", f"{UNTUNED_MEAN}x", lambda each: _mean(each, "untuned", UNTUNED_MEAN)),
        ("Warm start-up, the worst", f"ORT + {show_seconds(STARTUP_SLACK_SECONDS)}", _startup),
        ("Cold compile, the longest", f"{COLD_SECONDS} s", _cold),
        ("Peak memory, the worst", f"{MEMORY_RATIO}x ORT + {MEMORY_SLACK_BYTES / 1e6:g} MB", _memory),
    ]
    headers = [f"{show_count(count, 'thread')}, {show_count(len(each), 'model')}" for count, each in groups.items()]
    print_table(
        ["Figure", "Target", *headers],
        [
            [figure, target, *(f"{text}: {verdict(met)}" for text, met in map(judge, groups.values()))]
            for figure, target, judge in figures
        ],
    )


def _mean(results: Mapping[str, Result], engine: str, least: float) -> tuple[str, bool]:
    mean = mean_speed(results, engine)
    return f"{mean:.2f}x", mean >= least


def _slowest(results: Mapping[str, Result]) -> tuple[str, bool]:
    ratio, name = min((speed(result, "tuned").median, name) for name, result in results.items())
    return f"{ratio:.2f}x ({name})", ratio >= TUNED_SLOWEST


def _cold(results: Mapping[str, Result]) -> tuple[str, bool]:
    seconds, name = max((max(result["cold_seconds"].values()), name) for name, result in results.items())
    return f"{show_seconds(seconds)} ({name})", seconds <= COLD_SECONDS


def _startup(results: Mapping[str, Result]) -> tuple[str, bool]:
    return _nearest_limit(results, "startup_seconds", lambda peer: peer + STARTUP_SLACK_SECONDS, show_seconds)


def _memory(results: Mapping[str, Result]) -> tuple[str, bool]:
    return _nearest_limit(results, "peak_bytes", lambda peer: MEMORY_RATIO * peer + MEMORY_SLACK_BYTES, show_bytes)


def _nearest_limit(
    results: Mapping[str, Result], figure: str, limit: Callable[[float], float], show: Callable[[float], str]
) -> tuple[str, bool]:
    pairs = {
        name: [each["timings"][engine][figure] for engine in ("tuned", ORT.name)] for name, each in results.items()
    }
    shares = {name: ours / limit(theirs) for name, (ours, theirs) in pairs.items()}
    worst, over = max(shares, key=shares.__getitem__), sum(share > 1 for share in shares.values())
    ours, theirs = pairs[worst]
    return f"{show(ours)} beside {show(theirs)} ({worst})" + f", {over} over the limit" * (over > 0), over == 0


def _speeds(result: Result) -> list[object]:
    return [
        show_agreement(result["agreements"][engine] for engine in ("untuned", "tuned")),
        *(show_median(timing(result, engine).run_seconds) for engine in (ORT.name, "tuned")),
        speed(result, "untuned"),
        speed(result, "tuned"),
        speed(result, "tuned", "untuned"),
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
