"""Measures what attention costs the host in eager PyTorch, and prints the tables for the docs.

It times the first calls on an empty kernel cache, counts the kernels that new lengths compile, and times later calls
beside dense SDPA's. The calls are only queued, so the GPU's time is not in the last table.
"""

import os

# NVRTC would otherwise find its results in the driver's cache. The driver reads this once, when it starts.
os.environ["CUDA_CACHE_DISABLE"] = "1"

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch
import ziggs
from driver import Result, make_parser, print_table, save, start_run
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

HEADS, DIM, TOKENS = 12, 64, 4096
NEW_LENGTHS = 128, 1000, 1025, 2048, 4097, 8192, 16384, 65536
# Longformer's global rows are split, which takes workspace and a second launch.
PATTERNS = {"Window": {"pattern": "sliding_window", "window": 256}, "Longformer": {"pattern": "longformer"}}
LAYERS = 12
CALLS = 48  # Few enough that the driver's queue never fills.
ROUNDS = 25

Attend = Callable[..., Tensor]


def inputs_of(tokens: int, gradients: bool) -> list[Tensor]:
    shape = 1, HEADS, tokens, DIM
    return [torch.randn(shape, dtype=torch.bfloat16, device="cuda", requires_grad=gradients) for _ in range(3)]


def seconds(work: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def first_calls(name: str, tokens: int, cache: Path) -> Result:
    """With the reading of the mask, the plans and any compiling."""
    (q, k, v), known, out = inputs_of(tokens, True), len(list(cache.iterdir())), []
    forward = seconds(lambda: out.append(under(PATTERNS[name], tokens)(q, k, v)))
    backward = seconds(lambda: torch.autograd.grad(out, (q, k, v), q.detach()))
    return {
        "Mask": name,
        "Tokens": tokens,
        "First forward, ms": 1e3 * forward,
        "First backward, ms": 1e3 * backward,
        "Kernels compiled": len(list(cache.iterdir())) - known,
    }


def chained(attend: Attend, inputs: list[list[Tensor]], upstream: Tensor) -> None:
    """One backward pass through many calls, as in a model. Each has its own keys and values, so nothing is summed."""
    q = inputs[0][0]
    for _, k, v in inputs:
        q = attend(q, k, v)
    torch.autograd.grad(q, [inputs[0][0], *(x for layer in inputs for x in layer[1:])], upstream)


def later_calls(contestants: dict[str, Attend]) -> list[Result]:
    plain, layers = inputs_of(TOKENS, False), [inputs_of(TOKENS, True) for _ in range(LAYERS)]
    kinds: dict[str, tuple[int, Callable[[Attend], object]]] = {
        "Forward": (1, lambda attend: attend(*plain)),
        "Forward, with a scale": (1, lambda attend: attend(*plain, scale=0.1)),
        "Forward, recording the graph": (1, lambda attend: attend(*layers[0])),
        "Forward and backward": (1, lambda attend: chained(attend, layers[:1], plain[0])),
        f"The same, with one backward pass for {LAYERS} calls": (
            LAYERS,
            lambda attend: chained(attend, layers, plain[0]),
        ),
    }

    def repeat(work: Callable[[Attend], object], attend: Attend, count: int) -> None:
        for _ in range(count):
            work(attend)

    rows = []
    for kind, (calls, work) in kinds.items():
        turns = [
            {name: seconds(partial(repeat, work, attend, CALLS // calls)) for name, attend in contestants.items()}
            for _ in range(ROUNDS)
        ]
        rows.append(
            {"Microseconds a call": kind}
            | {name: 1e6 * median(turn[name] for turn in turns) / CALLS for name in contestants}
        )
    return rows


def under(pattern: object, tokens: int = TOKENS) -> Attend:
    schedule = ziggs.compile(pattern, tokens=tokens)
    return lambda q, k, v, **options: ziggs.attention(q, k, v, schedule, **options)


def sdpa(q: Tensor, k: Tensor, v: Tensor, **options: Any) -> Tensor:
    return scaled_dot_product_attention(q, k, v, is_causal=True, **options)


def main() -> None:
    arguments = start_run(make_parser(__doc__))
    # PyTorch's own first calls start CUDA and import modules.
    chained(sdpa, [inputs_of(TOKENS, True)], inputs_of(TOKENS, False)[0])
    with tempfile.TemporaryDirectory() as cache:
        os.environ["ZIGGS_CACHE"] = cache
        first = [first_calls(name, tokens, Path(cache)) for name in PATTERNS for tokens in (TOKENS, *NEW_LENGTHS)]
        print_table(first)
        later = later_calls({f"Ziggs, {name}": under(pattern) for name, pattern in PATTERNS.items()} | {"SDPA": sdpa})
        print_table(later)
    save(arguments, {"first": first, "later": later})


if __name__ == "__main__":
    main()
