"""Train the shipped prior from the stored measurements, and show where the default schedule loses in them."""

import argparse
import json
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from search_tables import FOLDER, TRAINING, Table, fingerprint, read
from tables import print_table

from tilewright.compiler.schedule.schedule import Schedule
from tilewright.compiler.target import Target
from tilewright.tuner.search.cost_model import PRIOR, train_prior

NOTABLE = 0.95  # Of the default's time.
SHOWN = 20


def train(tables: Sequence[Table], path: Path) -> None:
    features, relatives = [], []
    for table in tables:
        if restored := table.restore():
            features += [candidate.features for candidate in restored[1]]
            relatives += [row.relative for row in table.rows]
        else:
            print(f"A table of {table.layer.family} is left out: its layer compiles to another kernel now.")
    train_prior(np.array(features), np.array(relatives), path, json.dumps(fingerprint(tables)))
    print(f"{path.name}: {path.stat().st_size // 1024} KiB from {len(relatives)} schedules of {len(tables)} kernels.\n")


def show_families(tables: Sequence[Table]) -> None:
    times, blamed = defaultdict(list), defaultdict(Counter)
    for table in tables:
        times[table.layer.family].append(table.best.relative)
        if table.best.relative < NOTABLE:
            blamed[table.layer.family].update(decisive_changes(table))
    print_table(
        ("Family", "Kernels", "Best over default: median", "Lowest", "Changes that win"),
        (
            (family, len(own), f"{statistics.median(own):.2f}", f"{min(own):.2f}", _commonest(blamed[family]))
            for family, own in times.items()
        ),
    )


def decisive_changes(table: Table) -> list[str]:
    """The knobs moved by the simplest schedule that has two thirds of the best one's gain."""
    default, enough = table.rows[0].settings, 1 - 2 / 3 * (1 - table.best.relative)
    good = (row.settings for row in table.rows if row.relative <= enough)
    return min(([knob for knob in default if settings[knob] != default[knob]] for settings in good), key=len)


def show_losses(tables: Sequence[Table]) -> None:
    for table in sorted(tables, key=lambda table: table.best.relative)[:SHOWN]:
        layer, setting = table.layer, f"{Target.from_json(table.target).name} x{table.threads}"
        print(f"{table.best.relative:.2f} {layer.family} {layer.inputs | layer.weights}, {setting}")
        print(f"  {table.seconds * 1e6:.0f} us, decided by {', '.join(decisive_changes(table))}")
        print(f"  default {Schedule.from_json(table.rows[0].schedule)}")
        print(f"  best    {Schedule.from_json(table.best.schedule)}")


def _commonest(counts: Counter[str]) -> str:
    return ", ".join(f"{knob} ({count})" for knob, count in counts.most_common(4))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=FOLDER)
    parser.add_argument("--prior", type=Path, default=PRIOR)
    parser.add_argument("--losses", action="store_true", help="train nothing, and show the default's worst losses")
    options = parser.parse_args()
    tables = read(options.folder / TRAINING)
    if options.losses:
        show_families(tables)
        show_losses(tables)
    else:
        train(tables, options.prior)


if __name__ == "__main__":
    main()
