"""The sweeps' inputs through `ziggs-sched` and `ziggs-tune`, for their --programs option."""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from cases import Case
from driver import Result, card_name, run_program
from plan import DTYPES

TUNING_BUDGET_S = 2  # For each pattern and operation.


def add_programs_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--programs", action="store_true", help="also give the inputs to ziggs-sched and ziggs-tune")


def mask_options(directory: Path, cells: torch.Tensor, options: str) -> list[str]:
    """Writes the mask, and returns the arguments that give it to either program. They write beside it."""
    directory.mkdir(parents=True, exist_ok=True)
    np.save(directory / "mask.npy", cells.cpu())
    return [str(directory / "mask.npy"), "-o", str(directory), *options.split()]


def pattern_options(directory: Path, case: Case, cells: torch.Tensor, operation: str) -> list[str]:
    options = (
        f"--op {operation} --block {case.block} --tokens {case.tokens} --batch {case.batch} --heads {case.heads} "
        f"--kv-heads {case.kv_heads} --head-dim {case.head_dim} --dtype {DTYPES[getattr(torch, case.dtype)]} "
        f"--{'' if case.causal else 'no-'}causal"
    )
    return mask_options(directory, cells.unflatten(0, (case.mask_batch, case.mask_heads)), options)


def compile_seconds(arguments: argparse.Namespace, options: list[str]) -> float:
    start = time.monotonic()
    run_program(arguments, "ziggs-sched", "compile", *options, "--gpu", card_name())
    return time.monotonic() - start


def tuned(arguments: argparse.Namespace, options: list[str]) -> Result:
    """The tuner's own time for all the operations, and how long it ran. It needs the GPU to itself."""
    budget = ["--force", "--budget", str(TUNING_BUDGET_S)] if "--op" in options else []
    start = time.monotonic()
    results = run_program(arguments, "ziggs-tune", *options, *budget).values()
    return {"Tuned": sum(result["microseconds"] for result in results), "tune_s": time.monotonic() - start}
