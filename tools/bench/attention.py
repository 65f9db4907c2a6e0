"""Times Ziggs, tuned FlexAttention and the specialised peers on each case, and prints the tables for the docs.

It writes the masks, compiles and tunes them, and checks every contestant's output against float64.
Each case has a process. Those compile side by side while Ziggs tunes, and then take the GPU in turn,
also with other runs. OUT/cases/ has each result as soon as it is known.
"""

import argparse
import json
import time
from collections import deque
from pathlib import Path
from typing import Any

import numpy as np
import torch
from attention_tables import print_tables
from cases import CASES, HELD_OUT, HELD_OUT_TOKENS, Case
from contest import Contest
from driver import Result, card_name, make_parser, report_cases, result_path, run_program, write_masks
from peers import SPECIALISED, Problem
from timing import gpu_to_itself
from workers import Job, finished_jobs, parse_with_worker_options, worker_context

ALL_CASES = {case.name: case for case in CASES + HELD_OUT + HELD_OUT_TOKENS}


def passes_of(arguments: argparse.Namespace) -> list[str]:
    return ["attention", "backward", "backward-keys"] if arguments.backward else ["attention"]


def measure(name: str, arguments: argparse.Namespace, peers: list[str], tuned: Any) -> None:
    case = ALL_CASES[name]
    start = time.process_time()
    mask = arguments.out / "masks" / f"{case.name}.npy"
    passes = passes_of(arguments)
    untuned = "-o", arguments.out / "untuned", "--op", ",".join(passes), "--gpu", card_name()
    compiled = run_program(arguments, "ziggs-sched", "compile", mask, *untuned)
    problem = Problem(case, torch.from_numpy(np.load(mask)), arguments.seed, arguments.backward, arguments.triton_ops)
    contest = Contest(problem, arguments, peers)
    contest.failures |= {peer: "the process failed with these peers" for peer in arguments.peers if peer not in peers}
    setup_s = time.process_time() - start
    tuned.wait()
    lines = json.loads((arguments.out / "tune.json").read_text())
    result: Result = {"setup_s": setup_s, "compile": [compiled[name, each] for each in passes]}
    result["tune"] = [lines[f"{name} {each}"] for each in passes]
    result |= contest.run()
    print(name, {key: round(value, 2) for key, value in result.items() if isinstance(value, float)}, flush=True)
    result_path(arguments, case).write_text(json.dumps(result) + "\n")


def tune(arguments: argparse.Namespace, masks: list[Path]) -> None:
    """A pattern that the tuner fails on fails only its own case."""
    options = "-o", arguments.out / "tuned", "--op", ",".join(passes_of(arguments))
    with gpu_to_itself():
        tuned = run_program(arguments, "ziggs-tune", *masks, *options, check=False)
    (arguments.out / "tune.json").write_text(json.dumps({" ".join(key): line for key, line in tuned.items()}) + "\n")


def measure_all(arguments: argparse.Namespace, cases: list[Case]) -> None:
    """A case whose process fails has one more try, without the specialised peers."""
    context = worker_context()
    masks = write_masks(arguments, cases)
    tuned = context.Event()
    waiting: deque[Job] = deque((case.name, arguments, arguments.peers, tuned) for case in cases)

    def tune_meanwhile() -> None:
        tune(arguments, masks)
        tuned.set()

    for name, _, peers, _ in finished_jobs(context, measure, waiting, arguments.jobs, tune_meanwhile):
        if peers and not result_path(arguments, ALL_CASES[name]).exists():
            waiting.append((name, arguments, [], tuned))


def main() -> None:
    parser = make_parser(__doc__, CASES, HELD_OUT, HELD_OUT_TOKENS)
    parser.add_argument("--backward", action="store_true", help="time forward plus backward")
    parser.add_argument("--peers", nargs="*", choices=SPECIALISED, default=list(SPECIALISED), help="beside Flex")
    parser.add_argument("--triton-ops", type=Path, metavar="DIR", help="Triton 3.1's blocksparse/, for xFormers")
    arguments = parse_with_worker_options(parser, jobs=24)
    cases = [case for name, case in ALL_CASES.items() if name in arguments.only]
    report_cases(arguments, cases, measure_all, print_tables, lambda got: max(got["error"], got["sharp error"]) > 1)


if __name__ == "__main__":
    main()
