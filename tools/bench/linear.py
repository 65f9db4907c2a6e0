"""Times block-pruned linear layers beside cuBLAS at 4,096 tokens in bf16, and finds where they break even.

Blocks are kept at random. Two settings are tuned, each for both shapes of the layer. The sweep is not tuned.
cuBLAS runs the pruned weights as a dense matrix. Their zeros let the card draw less power and run faster, so it is
also timed on the weights from before pruning.
"""

import argparse
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from accuracy import relative_error
from driver import Result, card_name, make_parser, print_table, run_program, save, start_run
from plan import Plan
from timing import in_turns

TOKENS = 4096
ROUNDS = 3
SHAPES = ((4096, 14336), (14336, 4096))  # inputs, outputs
TUNED = ((64, 0.5), (32, 0.1))  # block, density
BLOCKS = (16, 32, 64, 128)
DENSITIES = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.7, 0.9, 1.0)


def measure(arguments: argparse.Namespace, shape: tuple[int, int], block: int, density: float, tune: bool) -> Result:
    inputs, outputs = shape
    name = f"{inputs}x{outputs}-b{block}-{round(100 * density)}"
    mask = np.random.default_rng(arguments.seed).random((outputs // block, inputs // block)) < density
    np.save(path := arguments.out / f"{name}.npy", mask)
    directory = arguments.out / ("tuned" if tune else "untuned")
    options = path, "--op", "linear", "--block", str(block), "--value-dim", str(TOKENS), "-o", directory
    if tune:
        run_program(arguments, "ziggs-tune", *options)
    else:
        run_program(arguments, "ziggs-sched", "compile", *options, "--gpu", card_name())

    live = torch.from_numpy(mask).cuda()
    x = torch.randn(TOKENS, inputs, device="cuda", dtype=torch.bfloat16)
    dense = torch.randn(outputs, inputs, device="cuda", dtype=torch.bfloat16)
    blocks = dense.view(len(mask), block, -1, block).transpose(1, 2)
    tensors = [x, blocks[live].contiguous(), x.new_empty(TOKENS, outputs)]
    plan = Plan(arguments.build, directory / f"{name}.zsched", "linear", (1, 1, 1, TOKENS), tensors)
    unpruned = dense.clone()
    blocks *= live[:, :, None, None]
    exact = x.double() @ dense.double().T
    if not (error := relative_error([plan.fresh_result()], [exact])) < 1e-2:
        raise SystemExit(f"{name} is off by {error:.1e}")
    linear = partial(torch.nn.functional.linear, x)
    times = in_turns({"unpruned": partial(linear, unpruned), "pruned": partial(linear, dense), "ziggs": plan}, ROUNDS)
    return {
        "Layer": f"{inputs} to {outputs}",
        "Block": block,
        "Density": f"{density:.0%}",
        "Ziggs": round(times["ziggs"]),
        "cuBLAS, pruned": round(times["pruned"]),
        "Speed-up": times["pruned"] / times["ziggs"],
        "cuBLAS, unpruned": round(times["unpruned"]),
        "Speed-up over that": times["unpruned"] / times["ziggs"],
    }


def sweep(arguments: argparse.Namespace, block: int) -> Result:
    """The speed-up at each density, up to the first that is slower than dense, and the break-even between those two."""
    speed_ups: dict[float, float] = {}
    for density in DENSITIES:
        speed_ups[density] = measure(arguments, SHAPES[0], block, density, tune=False)["Speed-up"]
        if speed_ups[density] < 1:
            break
    even = f"under {DENSITIES[0]:.0%}" if speed_ups[DENSITIES[0]] < 1 else "never slower"
    for (low, faster), (high, slower) in pairwise(speed_ups.items()):
        if slower < 1:
            even = f"{np.interp(1, (1 / faster, 1 / slower), (low, high)):.0%}"
    return {"Block": block, "Break-even": even} | {f"{each:.0%}": speed_ups.get(each, "") for each in DENSITIES}


def main() -> None:
    arguments = start_run(make_parser(__doc__))
    tuned = [measure(arguments, shape, *setting, tune=True) for shape in SHAPES for setting in TUNED]
    swept = [sweep(arguments, block) for block in BLOCKS]
    save(arguments, {"tuned": tuned, "sweep": swept})
    print_table(tuned)
    print_table(swept)


if __name__ == "__main__":
    main()
