"""Sets `ziggs-tune` against a search with no shortlist: its seconds with kernels cached, and its winner's time."""

import argparse
import ctypes
import time
from pathlib import Path
from statistics import geometric_mean

from cases import CASES, HELD_OUT, Case
from driver import Result, make_parser, print_table, run_program, save, write_masks
from library import Library
from rivals import Rivals
from timing import gpu_to_itself

SEARCHES = ("default", "exhaustive")
ROUNDS = 5


def measure(arguments: argparse.Namespace, case: Case, mask: Path) -> Result:
    """The exhaustive search goes first, and so fills the kernel cache."""
    recipes = ctypes.c_int()
    start = time.monotonic()
    paths = bytes(mask), bytes(arguments.out / "exhaustive")
    Library(arguments.build).call("ziggs_search_all", *paths, ctypes.byref(recipes))
    middle = time.monotonic()
    tuned = run_program(arguments, "ziggs-tune", mask, "-o", arguments.out / "default", "--force")
    end = time.monotonic()
    schedules = {search: arguments.out / search / f"{case.name}.zsched" for search in SEARCHES}
    times = Rivals(arguments.build, case, mask, schedules).microseconds(ROUNDS)
    row = {
        "Case": case.name,
        "Candidates": tuned[case.name, "attention"]["candidates"],
        "Seconds": end - middle,
        "Winner": times["default"],
        "Exhaustive: recipes": recipes.value,
        "Its seconds": middle - start,
        "Its winner": times["exhaustive"],
        "Default over exhaustive": times["default"] / times["exhaustive"],
    }
    print(row, flush=True)
    return row


def main() -> None:
    arguments = make_parser(__doc__, CASES, HELD_OUT).parse_args()
    cases = [case for case in CASES + HELD_OUT if case.name in arguments.only]
    masks = write_masks(arguments, cases)
    with gpu_to_itself():
        rows = [measure(arguments, case, mask) for case, mask in zip(cases, masks, strict=True)]
    save(arguments, {row["Case"]: row for row in rows})
    print_table(rows)
    ratios = [row["Default over exhaustive"] for row in rows]
    print(
        f"\nDefault over exhaustive: {geometric_mean(ratios):.3f} as a geometric mean, and at most {max(ratios):.3f}."
    )


if __name__ == "__main__":
    main()
