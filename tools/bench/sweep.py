"""Times untuned attention beside tuned FlexAttention, dense SDPA and the floor, on inputs that nothing was tuned to.

Ziggs is `ziggs.attention` on what `ziggs.compile` returns, and Dynamic is the same on a `DynamicMask`.
Dense SDPA is PyTorch's fastest backend with no mask but the causal one. Workers compile side by side, and take the
GPU in turn. OUT/cases/ has each result as soon as it is known. With --programs, C++ is a plan of what `ziggs-sched`
compiles, Dynamic C++ is a `DynamicAttentionPlan`, and Tuned is the time that `ziggs-tune` reports.
"""

import argparse
import json
import signal
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, partial
from pathlib import Path
from statistics import geometric_mean

import flex
import torch
import ziggs
from accuracy import relative_error, sampled_rows
from cases import Case
from contest import PATIENCE_S, PEER_RELATIVE_ERROR, ROUNDS, finalists_of
from driver import Result, make_parser, print_table, report_cases, result_path
from flex import Attend
from floors import attention_floor_us
from peers import Problem, attempt, dense_attention, flex_attention, require
from plan import Plan, empty_tensors, sizes_of, tensors_of
from sweep_cases import AXES, all_pairs, compile_case, draw_case
from sweep_programs import add_programs_option, compile_seconds, pattern_options, tuned
from timing import gpu_to_itself, in_turns, microseconds
from torch import Tensor
from workers import measure_each, parse_with_worker_options

CHECKED_ROWS = 16
MOST_TOKENS_ON_HOST = 2**16  # The host would take minutes over longer masks for Flex.
PEAK_FLOP_PER_US = 1e9  # Dense SDPA is left out where even this rate would take it `HOPELESS` times as long as Ziggs.
HOPELESS = 2
SHORT_US, SHORT_SLACK_US = 20, 3  # A call this short may be this much slower than its peer.
COLUMNS = {"Ziggs": "Ziggs", "Flex": "Tuned Flex", "Dense SDPA": "Dense SDPA", "floor": "Floor", "Dynamic": "Dynamic"}


class Entry:
    """One case. Making it does the slow work on the host, and `run` needs the GPU to itself."""

    def __init__(self, case: Case, seed: int) -> None:
        self.case, self.seed = case, seed
        self.cells, self.schedule = compile_case(case, seed)
        self.flex: dict[str, Attend] = {}
        self.failures: dict[str, str] = {}
        q, k, v, _ = empty_tensors(case)
        start = time.monotonic()
        # The first call plans. Its one launch is too little to move another worker's medians.
        ziggs.attention(q, k, v, self.schedule)
        self.plan_s = time.monotonic() - start
        self.masks: dict[str, ziggs.Schedule | ziggs.DynamicMask] = {"Ziggs": self.schedule}
        if case.block > 1:
            planes = self.cells.unflatten(0, (case.mask_batch, case.mask_heads))
            self.masks["Dynamic"] = ziggs.DynamicMask.from_blocks(planes.cuda(), block=case.block, causal=case.causal)
            ziggs.attention(q, k, v, self.masks["Dynamic"])

    def compile_flex(self) -> None:
        case = self.case
        is_long = case.tokens > MOST_TOKENS_ON_HOST
        with gpu_to_itself() if is_long else nullcontext():
            mask = cache(partial(flex.block_mask, case, self.cells.cuda() if is_long else self.cells, seed=self.seed))
            masks = {tile: mask(tile) for _, (tile, _) in flex.tunings(case, False)}
            torch.cuda.synchronize()
        for name, build in flex_attention(Problem(case, self.cells, self.seed, False, None), masks.__getitem__):
            with attempt(self.failures, f"Flex: {name}"):
                self.flex[f"Flex: {name}"] = build().attend

    def cpp_plans(self, build: Path, schedule: Path, inputs: list[Tensor]) -> dict[str, Plan]:
        case, out = self.case, torch.empty_like(inputs[0])
        plans = {"C++": Plan(build, schedule, "attention", sizes_of(case), [*inputs, out])}
        if isinstance(mask := self.masks.get("Dynamic"), ziggs.DynamicMask):
            numbers = *sizes_of(case), case.block, case.causal
            plans["Dynamic C++"] = Plan(build, None, "dynamic", numbers, [*inputs, mask.tensor, torch.empty_like(out)])
        return plans

    def run(self, cpp_plans: Callable[[list[Tensor]], dict[str, Plan]] | None) -> Result:
        case = self.case
        torch.manual_seed(self.seed)
        inputs = tensors_of(case, "attention", 0, getattr(torch, case.dtype))[:3]
        index, exact = sampled_rows(case, self.cells, inputs, CHECKED_ROWS)
        ours: dict[str, Callable[[], Tensor]] = {
            name: partial(ziggs.attention, *inputs, schedule=mask) for name, mask in self.masks.items()
        }
        if cpp_plans:
            ours |= cpp_plans(inputs)
        error = max(relative_error([work()[index]], [exact]) for work in ours.values())
        result: Result = {"error": error, "plan_s": self.plan_s}
        result["density"] = self.schedule.density
        result["floor"] = attention_floor_us(case, all_pairs(case) * self.schedule.density)

        ways: dict[str, Callable[[], Tensor]] = {name: partial(attend, *inputs) for name, attend in self.flex.items()}
        least_dense_us = 4 * case.head_dim * all_pairs(case) / (1 + case.causal) / PEAK_FLOP_PER_US
        if least_dense_us < HOPELESS * microseconds(ours["Ziggs"]):
            # The one backend that takes float32 takes no groups.
            given = (
                [x.repeat_interleave(case.heads // x.size(1), 1) for x in inputs] if case.dtype == "float32" else inputs
            )
            ways |= {name: partial(attend, *given) for name, attend in dense_attention(case).items()}
        peers = {}
        for name, work in ways.items():
            with attempt(self.failures, name):
                error = relative_error([work()[index]], [exact])
                require(name not in self.flex or error <= PEER_RELATIVE_ERROR, f"it is wrong, by {error:.1e}")
                peers[name] = work
        result["ways"] = in_turns(peers, 1)
        finalists = finalists_of(result["ways"])
        times = in_turns(ours | {name: peers[name] for each in finalists.values() for name in each}, ROUNDS)
        result |= {peer: min(times[name] for name in names) for peer, names in finalists.items()}
        return result | {name: times[name] for name in ours} | {"failures": self.failures}


def measure(name: str, arguments: argparse.Namespace) -> None:
    entry = Entry(draw_case(name, arguments.seed), arguments.seed)
    if arguments.flex:
        entry.compile_flex()
    result: Result = {}
    cpp_plans = None
    if arguments.programs:
        directory = arguments.out / "programs" / name
        options = pattern_options(directory, entry.case, entry.cells, "attention")
        result["compile_s"] = compile_seconds(arguments, options)
        cpp_plans = partial(entry.cpp_plans, arguments.build, directory / "mask.zsched")
    torch.cuda.empty_cache()
    with gpu_to_itself():
        signal.alarm(PATIENCE_S)
        result |= entry.run(cpp_plans)
        signal.alarm(0)
        torch.cuda.empty_cache()
        if arguments.programs:
            result |= tuned(arguments, options)
    result_path(arguments, entry.case).write_text(json.dumps(result) + "\n")


def measure_all(arguments: argparse.Namespace, cases: list[Case]) -> None:
    longest_first = sorted(cases, key=lambda case: -case.tokens / case.block)
    measure_each(measure, (case.name for case in longest_first), arguments)


def best_peer(result: Result) -> float | None:
    return min((result[peer] for peer in ("Flex", "Dense SDPA") if peer in result), default=None)


def is_too_slow(result: Result) -> bool:
    peer = best_peer(result)
    if peer is None or (result["Ziggs"] < SHORT_US and result["Ziggs"] <= peer + SHORT_SLACK_US):
        return False
    return bool(result["Ziggs"] > peer * (1.15 if result["density"] > 0.9 else 1.05))


def case_row(case: Case, result: Result) -> Result:
    peer = best_peer(result)
    planes = "".join(
        name for name, count in ((", per item", case.mask_batch), (", per head", case.mask_heads)) if count > 1
    )
    return {
        "Case": case.name,
        "Batch, heads, tokens, dim": f"{case.batch}, {case.heads}/{case.kv_heads}, {case.tokens}, {case.head_dim}",
        "Mask": f"{100 * result['density']:.3g}%, block {case.block}{', causal' * case.causal}{planes}",
        **{heading: round(result[name]) if name in result else None for name, heading in COLUMNS.items()},
        "Over the better peer": peer and peer / result["Ziggs"],
        **{name: round(result[name]) for name in ("C++", "Dynamic C++", "Tuned") if name in result},
    }


def print_results(results: dict[Case, Result]) -> None:
    print_table(case_row(case, result) for case, result in results.items())
    if speed_ups := [result["Flex"] / result["Ziggs"] for result in results.values() if "Flex" in result]:
        print(f"\nOver tuned Flex on {len(speed_ups)} cases: {geometric_mean(speed_ups):.2f}. The target is 1.5.")
        ratios = [each["Flex"] / each["Dynamic"] for each in results.values() if {"Flex", "Dynamic"} <= each.keys()]
        if ratios:
            print(f"\nAs dynamic masks, on {len(ratios)} cases: {geometric_mean(ratios):.2f}.")
    gaps = [result["Ziggs"] / result["floor"] for result in results.values()]
    print(f"\nZiggs takes {geometric_mean(gaps):.2f} times the floor.")
    slow = [case.name for case, result in results.items() if is_too_slow(result)]
    print(f"\nSlower than the better peer by more than is allowed: {', '.join(slow) or 'none'}.")


def main() -> None:
    parser = make_parser(__doc__, [draw_case(name, 0) for name in AXES])
    parser.add_argument("--no-flex", dest="flex", action="store_false", help="leave out Flex, which compiles slowly")
    add_programs_option(parser)
    arguments = parse_with_worker_options(parser, jobs=16)
    cases = [draw_case(name, arguments.seed) for name in arguments.only]
    report_cases(arguments, cases, measure_all, print_results, lambda result: result["error"] > PEER_RELATIVE_ERROR)


if __name__ == "__main__":
    main()
