"""What the benchmarks share: their options, the two programs, and tables for the docs."""

import argparse
import json
import subprocess
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Protocol, TypeVar

import torch
from cases import Case, write

Result = dict[str, Any]


class Named(Protocol):
    @property
    def name(self) -> str: ...


AnyCase = TypeVar("AnyCase", bound=Named)


def make_parser(
    description: str | None,
    cases: Sequence[Named] = (),
    held_out: Sequence[Case] = (),
    held_out_tokens: Sequence[Case] = (),
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path, help="a directory for masks, schedules and results.json")
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--seed", type=int, default=0)
    if cases:
        names, blocks, tokens = ([case.name for case in each] for each in (cases, held_out, held_out_tokens))
        parser.add_argument("--only", nargs="+", choices=names + blocks + tokens, default=names, metavar="NAME")
        for option, others in {"--held-out": blocks, "--held-out-tokens": tokens}.items():
            if others:
                parser.add_argument(option, dest="only", action="store_const", const=others, help="those cases instead")
    return parser


def start_run(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Reads the arguments, makes the output directory and seeds PyTorch."""
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(arguments.seed)
    return arguments


def write_masks(arguments: argparse.Namespace, cases: list[Case]) -> list[Path]:
    with ThreadPoolExecutor(4) as pool:  # A mask of single tokens takes seconds, and gigabytes.
        list(pool.map(lambda case: write([case], arguments.out / "masks", arguments.seed), cases))
    return [arguments.out / "masks" / f"{case.name}.npy" for case in cases]


def run_program(
    arguments: argparse.Namespace, program: str, *options: Any, check: bool = True
) -> dict[tuple[str, str], Result]:
    """What `ziggs-sched` or `ziggs-tune` reports, by pattern and operation."""
    command = [arguments.build / "bin" / program, *options, "--json", "--quiet"]
    lines = subprocess.run(command, check=check, stdout=subprocess.PIPE).stdout.splitlines()
    return {(result["name"], result.get("op", "")): result for result in map(json.loads, lines)}


def card_name() -> str:
    """The name that the programs know this card by."""
    return str(torch.cuda.get_device_name().split()[1].lower())


def save(arguments: argparse.Namespace, results: Result) -> None:
    report = {"gpu": torch.cuda.get_device_name(), "torch": torch.__version__, "seed": arguments.seed}
    (arguments.out / "results.json").write_text(json.dumps(report | {"results": results}, indent=1) + "\n")
    print(f"\n{report['gpu']}, PyTorch {report['torch']}")


def result_path(arguments: argparse.Namespace, case: Named) -> Path:
    return Path(arguments.out / "cases" / f"{case.name}.json")


def report_cases(
    arguments: argparse.Namespace,
    cases: list[AnyCase],
    measure_all: Callable[[argparse.Namespace, list[AnyCase]], None],
    print_results: Callable[[dict[AnyCase, Result]], None],
    is_wrong: Callable[[Result], bool],
) -> None:
    """`measure_all` leaves each result at its `result_path`, unless --saved says that they are there."""
    paths = {case: result_path(arguments, case) for case in cases}
    if not arguments.saved:
        for path in paths.values():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
        measure_all(arguments, cases)
    results = {case: json.loads(path.read_text()) for case, path in paths.items() if path.exists()}
    if not arguments.saved:
        save(arguments, {case.name: result for case, result in results.items()})
    if results:
        print_results(results)
    if wrong := [case.name for case, result in results.items() if is_wrong(result)]:
        raise SystemExit(f"Ziggs is wrong on {', '.join(wrong)}")
    if missing := [case.name for case in cases if case not in results]:
        raise SystemExit(f"There is no result for {', '.join(missing)}")


def print_table(rows: Iterable[Result]) -> None:
    """Each row maps the headings to text, a whole number, a ratio or None. The first row has them all."""
    rows = list(rows)
    print("\n| " + " | ".join(rows[0]) + " |")
    print("|" + "|".join("---" if isinstance(cell, str) else "--:" for cell in rows[0].values()) + "|")
    for row in rows:
        cells = ("" if row.get(heading) is None else row[heading] for heading in rows[0])
        print("| " + " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |")
