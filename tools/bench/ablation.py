"""Times each way to order a mask that `ziggs-ablate` models, and prints the measured and the modelled tables."""

import argparse
import subprocess
from pathlib import Path
from statistics import geometric_mean

import torch
import ziggs
from cases import CASES
from driver import Result, card_name, make_parser, print_table, save, write_masks
from rivals import Rivals
from timing import gpu_to_itself

FINE = [case for case in CASES if case.family == "fine"]
WAYS = ("unshared", "row-major", "grouped", "greedy", "lined-up", "random", "annealed", "learned")


def make_schedules(arguments: argparse.Namespace, masks: list[Path]) -> Path:
    options = "-o", arguments.out, "--gpu", card_name(), "--seed", str(arguments.seed), "--small-groups", "0"
    subprocess.run([arguments.build / "bin" / "ziggs-ablate", *masks, *options], check=True, stdout=subprocess.DEVNULL)
    return Path(arguments.out)


def print_times(results: Result, kind: str) -> None:
    times = {name: result[kind] for name, result in results.items()}
    rows = [{"Case": name} | {way.capitalize(): each[way] for way in WAYS} for name, each in times.items()]
    means = {way: geometric_mean(each[way] / each["greedy"] for each in times.values()) for way in WAYS}
    print(f"\n{kind.capitalize()} microseconds:")
    print_table([*rows, {"Case": "Over greedy"} | {way.capitalize(): f"{mean:.4f}" for way, mean in means.items()}])


def main() -> None:
    parser = make_parser(__doc__, FINE)
    parser.add_argument("--schedules", type=Path, metavar="DIR", help="what `ziggs-ablate -o` wrote for these masks")
    parser.add_argument("--rounds", type=int, default=4)
    arguments = parser.parse_args()
    cases = [case for case in FINE if case.name in arguments.only]
    masks = write_masks(arguments, cases)
    directory = arguments.schedules or make_schedules(arguments, masks)
    results: Result = {}
    rivals = {}
    for case, mask in zip(cases, masks, strict=True):
        paths = {way: directory / way / f"{case.name}.zsched" for way in WAYS}
        rivals[case.name] = Rivals(arguments.build, case, mask, paths)
        results[case.name] = {"modelled": {way: ziggs.load(paths[way]).programs[0]["modelled_us"] for way in WAYS}}
    torch.manual_seed(arguments.seed)
    with gpu_to_itself():
        for name, result in results.items():
            result["measured"] = rivals.pop(name).microseconds(arguments.rounds)
            print(name, {way: round(time, 1) for way, time in result["measured"].items()}, flush=True)
    save(arguments, results)
    print_times(results, "measured")
    print_times(results, "modelled")


if __name__ == "__main__":
    main()
