"""Times every feature through Python on drawn sizes, beside its best peer and its floor.

sweep.py has attention's forward pass. With --programs, C++ is the public plan, on what `ziggs-sched` compiles if it
takes a schedule, and Tuned is the time that `ziggs-tune` reports for the same sizes.
sparse_peers.py says where to get Triton's matmul.
"""

import argparse
import json
import signal
import zlib
from collections.abc import Sequence
from itertools import product, starmap
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from accuracy import relative_error
from contest import PATIENCE_S, PEER_RELATIVE_ERROR, ROUNDS
from driver import Result, make_parser, print_table, report_cases, result_path
from features import DRAWS, FEATURES, Draw
from peers import attempt
from plan import Plan
from sweep_programs import add_programs_option, tuned
from timing import gpu_to_itself, in_turns
from torch import Tensor
from workers import measure_each, parse_with_worker_options


class Item(NamedTuple):
    feature: str
    draw: int

    @property
    def name(self) -> str:
        return f"{self.feature}-{self.draw}"


ITEMS = {item.name: item for item in starmap(Item, product(FEATURES, range(DRAWS)))}


def difference(plan: Plan, given: Tensor | Sequence[Tensor]) -> float:
    """Between a C++ plan's outputs and Python's."""
    expected = [given] if isinstance(given, Tensor) else given
    plan()
    return relative_error([x.float() for x in plan.tensors[-len(expected) :]], expected)


def measure(name: str, arguments: argparse.Namespace) -> None:
    """Setting up and compiling do not take the lock, so their few launches can fall into another worker's turn."""
    item = ITEMS[name]
    torch.manual_seed(arguments.seed)
    rng = np.random.default_rng([arguments.seed, zlib.crc32(item.name.encode())])
    trial = FEATURES[item.feature](Draw(arguments, item.draw, rng))
    trial.ours()
    directory = arguments.out / "programs" / name
    plans = {"C++": trial.cpp_plan(directory)} if arguments.programs else {}
    failures: dict[str, str] = {}
    for peer, work in trial.peers.items():
        with attempt(failures, peer):
            work()
    with gpu_to_itself():
        signal.alarm(PATIENCE_S)
        error = max([trial.error(), *(difference(plan, trial.ours()) for plan in plans.values())])
        result: Result = {"sizes": trial.sizes, "floor": trial.floor_us, "error": error, "failures": failures}
        ways = result["ways"] = in_turns({peer: work for peer, work in trial.peers.items() if peer not in failures}, 1)
        best = min(ways, key=ways.__getitem__, default="")  # A draw may be too large for every peer.
        rival = {"peer": trial.peers[best]} if best else {}
        result |= in_turns({"Ziggs": trial.ours} | rival | plans, ROUNDS) | {"best": best}
        if arguments.programs and trial.tuner_options:
            result |= tuned(arguments, trial.tuner_options(directory))
    result_path(arguments, item).write_text(json.dumps(result) + "\n")


def measure_all(arguments: argparse.Namespace, items: list[Item]) -> None:
    measure_each(measure, (item.name for item in items), arguments)


def print_results(results: dict[Item, Result]) -> None:
    interfaces = [name for name in ("C++", "Tuned") if any(name in result for result in results.values())]
    print_table(
        {
            "Feature": item.feature,
            "Sizes": result["sizes"],
            "Ziggs": round(result["Ziggs"]),
            "Best peer": result["best"].split(":")[0],
            "Its time": round(result["peer"]) if result["best"] else None,
            "Floor": round(result["floor"]),
            "Speed-up": result["peer"] / result["Ziggs"] if result["best"] else None,
            **{name: round(result[name]) if name in result else None for name in interfaces},
        }
        for item, result in results.items()
    )


def main() -> None:
    items = list(ITEMS.values())
    parser = make_parser(__doc__, items)
    parser.add_argument("triton_matmul", type=Path)
    add_programs_option(parser)
    arguments = parse_with_worker_options(parser, jobs=16)
    chosen = [item for item in items if item.name in arguments.only]
    report_cases(arguments, chosen, measure_all, print_results, lambda result: result["error"] > PEER_RELATIVE_ERROR)


if __name__ == "__main__":
    main()
