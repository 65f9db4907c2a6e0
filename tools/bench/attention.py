"""Times Ziggs and tuned FlexAttention on each case in one run, and prints the tables for the docs.

It writes the masks, compiles and tunes them, and checks every contestant's output against float64.
Flex's tilings compile side by side while Ziggs tunes, and then the cases take the GPU in turn.
"""

import argparse
import multiprocessing
import os
from functools import partial
from statistics import geometric_mean
from typing import Any

import flex
import torch
import ziggs
from accuracy import Reference
from cases import CASES, HELD_OUT, Case
from driver import Result, card_name, make_parser, print_table, run_program, save, write_masks
from plan import Plan, sizes_of, tensors_of
from timing import in_turns
from torch import Tensor

ALL_CASES = CASES + HELD_OUT
PEER_RELATIVE_ERROR = 1e-2
FINALISTS = 2
ROUNDS = 3
OTHERS = {"untuned": "Untuned", "sm_80": "sm_80 source"}
SHARPENING = 8  # Q and K are checked again at this scale.


def step(attend: flex.Attend, inputs: list[Tensor], upstream: Tensor | None) -> list[Tensor]:
    leaves = [x.detach().requires_grad_(upstream is not None) for x in inputs]
    out = attend(*leaves)
    return [out.detach(), *(() if upstream is None else torch.autograd.grad(out, leaves, upstream))]


def our_contestants(case: Case, arguments: argparse.Namespace, inputs: list[Tensor]) -> dict[str, flex.Attend]:
    paths = {name: arguments.out / name / f"{case.name}.zsched" for name in ("tuned", "untuned")}
    ours: dict[str, flex.Attend] = {
        name: partial(ziggs.attention, schedule=ziggs.load(path), strict=True) for name, path in paths.items()
    }
    if not arguments.backward:
        tensors = [*inputs, torch.empty_like(inputs[0])]
        plan = Plan(arguments.build, paths["untuned"], "attention", sizes_of(case), tensors, "sm_80")
        ours["sm_80"] = lambda *_: plan()
    return ours


def measure(index: int, arguments: argparse.Namespace, ready: Any, gpu: Any) -> Result:
    case = ALL_CASES[index]
    os.nice(10)
    try:
        torch.manual_seed(arguments.seed)
        cells = torch.from_numpy(case.mask(arguments.seed).copy()).cuda()
        *inputs, gradient = tensors_of(case, "attention", 0, torch.bfloat16)
        upstream = gradient if arguments.backward else None
        run = partial(step, inputs=inputs, upstream=upstream)
        peers = {}
        for name, tiling in flex.tunings(case, arguments.backward):
            try:
                peers[name] = partial(run, flex.prepared(case, cells, tiling, arguments.seed, run))
            except Exception as failure:  # Triton refuses some tilings.
                print(f"{case.name}: Flex {name} failed: {str(failure)[:160]}", flush=True)
            torch.cuda.empty_cache()
    finally:
        ready.wait()
    with gpu:
        ours = {name: partial(run, attend) for name, attend in our_contestants(case, arguments, inputs).items()}
        reference = Reference(case, cells, inputs, upstream)
        result: Result = {"error": max(reference.share_of_allowed(work()) for work in ours.values())}
        for name, work in list(peers.items()):
            if reference.relative_error(work()) > PEER_RELATIVE_ERROR:
                print(f"{case.name}: Flex {name} is wrong", flush=True)
                del peers[name]
        del reference
        result["tilings"] = in_turns(peers, 1)
        finalists = sorted(peers, key=result["tilings"].get)[:FINALISTS]
        times = in_turns({**ours, **{name: peers[name] for name in finalists}}, ROUNDS)
        result |= {"flex": min(times[name] for name in finalists)} | {name: times[name] for name in ours}
        for x in inputs[:2]:
            x *= SHARPENING
        result["sharp error"] = Reference(case, cells, inputs, upstream).share_of_allowed(ours["tuned"]())
        torch.cuda.empty_cache()
    print(case.name, {name: round(value, 2) for name, value in result.items() if name != "tilings"}, flush=True)
    return result


def speed_up(result: Result, name: str) -> float:
    return float(result["flex"] / result[name])


def sharing(result: Result) -> float:
    passes = result["compile"]
    return float(sum(each["unshared_bytes"] for each in passes) / sum(each["loaded_bytes"] for each in passes))


def case_row(case: Case, result: Result) -> Result:
    products = 7 if len(result["compile"]) > 1 else 2  # What the result needs, not what Ziggs works out twice.
    pairs = result["compile"][0]["live_pairs"] * case.batch * case.heads / case.mask_heads
    return {
        "Case": case.name,
        "Tuned Flex": round(result["flex"]),
        "Ziggs": round(result["tuned"]),
        "Speed-up": speed_up(result, "tuned"),
        "Live TFLOP/s": round(2 * products * case.head_dim * pairs / result["tuned"] / 1e6),
        **{heading: round(result[name]) for name, heading in OTHERS.items() if name in result},
        "Sharing": sharing(result),
        "Error / allowed": result["error"],
        f"At {SHARPENING} times": result["sharp error"],
        "Kernel": ", ".join(each["winner"].split(",")[0] for each in result["tune"][-2:]),
    }


def family_row(families: list[str], results: list[Result]) -> Result:
    def mean(name: str) -> float:
        return geometric_mean(speed_up(result, name) for result in results)

    return {
        "Cases": f"{len(results)} {', '.join(families)}",
        "Speed-up": mean("tuned"),
        "Least": min(speed_up(result, "tuned") for result in results),
        **{heading: mean(name) for name, heading in OTHERS.items() if name in results[0]},
        "Sharing": geometric_mean(map(sharing, results)),
    }


def main() -> None:
    parser = make_parser(__doc__, CASES, HELD_OUT)
    parser.add_argument("--backward", action="store_true", help="time forward plus backward")
    arguments = parser.parse_args()
    passes = ["attention", "backward", "backward-keys"] if arguments.backward else ["attention"]
    cases = [case for case in ALL_CASES if case.name in arguments.only]
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, context.Pool(len(cases)) as pool:
        ready = manager.Barrier(len(cases) + 1)
        shared = arguments, ready, manager.Lock()
        measuring = pool.starmap_async(measure, [(ALL_CASES.index(case), *shared) for case in cases], chunksize=1)
        masks = *write_masks(arguments, cases), "--op", ",".join(passes)
        untuned = "-o", arguments.out / "untuned", "--gpu", card_name()
        compiled = run_program(arguments, "ziggs-sched", "compile", *masks, *untuned)
        tuned = run_program(arguments, "ziggs-tune", *masks, "-o", arguments.out / "tuned")
        ready.wait()
        measured = measuring.get()
    results: dict[str, Result] = {
        case.name: result
        | {
            "compile": [compiled[case.name, each] for each in passes],
            "tune": [tuned[case.name, each] for each in passes],
        }
        for case, result in zip(cases, measured, strict=True)
    }
    save(arguments, results)
    print_table(case_row(case, results[case.name]) for case in cases)
    print_table(
        family_row(families, chosen)
        for families in (["fine"], ["coarse"], ["fine", "coarse"], ["token"], ["fine", "coarse", "token"])
        if (chosen := [results[case.name] for case in cases if case.family in families])
    )
    if wrong := [name for name, result in results.items() if max(result["error"], result["sharp error"]) > 1]:
        raise SystemExit(f"Ziggs does not match float64 on {', '.join(wrong)}")


if __name__ == "__main__":
    main()
