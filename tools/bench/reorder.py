"""Times attention, SDDMM and SpMM on token masks, as `ziggs-sched compile` schedules them and in their own order.

Nothing is tuned. The two results of each operation must agree.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor

import torch
from cases import CASES, HELD_OUT_TOKENS, Case
from driver import Result, card_name, make_parser, print_table, run_program, save, write_masks
from plan import Plan, sizes_of, tensors_of
from timing import in_turns

TOKEN_CASES = [case for case in CASES if case.family == "token"] + HELD_OUT_TOKENS
OPERATIONS = {"attention": "Attention", "sddmm": "SDDMM", "spmm": "SpMM"}
ORDERS = ("greedy", "learned")  # Only the second reorders tokens.
ROUNDS = 3
RELATIVE_DIFFERENCE = 1e-2


def make_plans(arguments: argparse.Namespace, case: Case, operation: str, live_pairs: int) -> dict[str, Plan]:
    *inputs, out = tensors_of(case, operation, live_pairs, torch.bfloat16)
    paths = {order: arguments.out / order / f"{case.name}.zsched" for order in ORDERS}
    return {
        order: Plan(arguments.build, path, operation, sizes_of(case), [*inputs, torch.empty_like(out)])
        for order, path in paths.items()
    }


def measure(plans: dict[str, Plan]) -> Result:
    given, reordered = (plans[order].fresh_result().float() for order in ORDERS)
    if not (given - reordered).norm() <= RELATIVE_DIFFERENCE * given.norm():
        raise SystemExit("Reordering changed a result")
    return in_turns(plans, ROUNDS)


def main() -> None:
    arguments = make_parser(__doc__, TOKEN_CASES).parse_args()
    cases = [case for case in TOKEN_CASES if case.name in arguments.only]
    options = "compile", *write_masks(arguments, cases), "--op", ",".join(OPERATIONS), "--gpu", card_name()
    _, compiled = (
        run_program(arguments, "ziggs-sched", *options, "--order", order, "-o", arguments.out / order)
        for order in ORDERS
    )
    work = [(case, op) for case in cases for op in OPERATIONS if compiled[case.name, op]["reordered"]]
    with ThreadPoolExecutor() as pool:
        made = [
            pool.submit(make_plans, arguments, case, op, compiled[case.name, op]["live_pairs"]) for case, op in work
        ]
    times = {(case.name, op): measure(each.result()) for (case, op), each in zip(work, made, strict=True)}
    save(arguments, {" ".join(key): each for key, each in times.items()})

    def cells(name: str, op: str) -> Result:
        given, reordered = (round(times[name, op][order]) if (name, op) in times else "" for order in ORDERS)
        parts = compiled[name, op]["parts"] if (name, op) in times else 0
        title = OPERATIONS[op]
        return {f"{title}, parts": parts, f"{title}, as given": given, f"{title}, reordered": reordered}

    print_table(
        {"Mask": case.name} | {key: cell for op in OPERATIONS for key, cell in cells(case.name, op).items()}
        for case in cases
    )


if __name__ == "__main__":
    main()
