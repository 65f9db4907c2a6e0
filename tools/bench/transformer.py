"""Times a whole Transformer with Ziggs, tuned FlexAttention and dense SDPA, and prints the tables for the docs.

The model has 12 pre-norm layers of width 768 with 12 heads, in bf16, and no vocabulary. A training step is a forward
and a backward pass, with no optimiser. All contestants run the same compiled code around their attention, and each step
is one CUDA graph. Peak memory is PyTorch's, with the weights, and without any contestant's mask or plan.

Each peer's variants compile side by side, and are timed on one layer's attention. Its fastest then runs in the model.
"""

import argparse
import multiprocessing
import os
import random
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from statistics import median
from typing import Any, NamedTuple

import flex
import numpy as np
import torch
import torch.nn.functional as F
import ziggs
from accuracy import relative_error
from driver import Result, make_parser, print_table, save
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformer_model import (
    LAYERS,
    MASKS,
    WIDTH,
    Attend,
    Weights,
    case_of,
    cells_of,
    make_layer,
    over_heads,
    schedule_of,
    transformer,
    weights_of,
)

BACKENDS = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "FlashAttention": SDPBackend.FLASH_ATTENTION}
ATTENTION_RELATIVE_ERROR = 2e-2
MODEL_RELATIVE_ERROR = 5e-2
ROUNDS = 3
LEAST_SAMPLES = 3  # In each round.
VARIANT_SECONDS = 0.01

Step = Callable[[], list[Tensor]]


class Setting(NamedTuple):
    tokens: int
    mode: str
    batch: int
    seed: int

    @property
    def training(self) -> bool:
        return self.mode == "training"


class Contestant(NamedTuple):
    setting: Setting
    library: str
    mask: str

    def __str__(self) -> str:
        return f"{self.library} ({self.mask}, {self.setting.tokens} tokens, {self.setting.mode})"


class Trial(NamedTuple):
    """A variant on one layer's attention, with a few rows of its output and gradients."""

    milliseconds: float
    rows: list[np.ndarray]


@dataclass(frozen=True)
class Shared:
    """Between the processes."""

    jobs: Any
    trials: Any
    barrier: Any
    gpu: Any


def tilings(contestant: Contestant) -> dict[str, flex.Tiling]:
    setting = contestant.setting
    return dict(flex.tunings(case_of(contestant.mask, setting.batch, setting.tokens), setting.training))


def variants(contestant: Contestant) -> list[str]:
    """The first is the default."""
    if contestant.library == "Flex":
        return list(tilings(contestant))
    return list(BACKENDS) if contestant.library == "Dense" else ["untuned"]


def flex_variant(contestant: Contestant, variant: str) -> Attend:
    setting = contestant.setting
    case, tiling = case_of(contestant.mask, setting.batch, setting.tokens), tilings(contestant)[variant]
    attend = flex.prepared(
        case, cells_of(case, setting.seed), tiling, setting.seed, lambda f: attention_step(setting, f)()
    )
    torch.cuda.empty_cache()
    return attend


def dense(backend: SDPBackend, causal: bool, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    with sdpa_kernel(backend):
        return F.scaled_dot_product_attention(q, k, v, is_causal=causal)


def prepared(contestant: Contestant, variant: str) -> Attend:
    """It has run once, so it has nothing left to compile or plan."""
    attend: Attend
    if contestant.library == "Flex":
        return flex_variant(contestant, variant)
    if contestant.library == "Dense":
        attend = partial(dense, BACKENDS[variant], contestant.mask == "causal")
    else:
        attend = partial(ziggs.attention, schedule=schedule_of(contestant.mask, contestant.setting.tokens))
    attention_step(contestant.setting, attend)()
    return attend


@cache
def activations(batch: int, tokens: int, seed: int) -> tuple[Tensor, ...]:
    """Three inputs and an upstream gradient, which are the same in every process."""
    torch.manual_seed(seed)
    return tuple(torch.randn(batch, tokens, WIDTH, dtype=torch.bfloat16, device="cuda") for _ in range(4))


def step_of(setting: Setting, forward: Callable[..., Tensor], weights: Sequence[Tensor] = (), inputs: int = 3) -> Step:
    *tensors, upstream = activations(setting.batch, setting.tokens, setting.seed)
    leaves = [x.detach().requires_grad_(setting.training) for x in tensors[:inputs]]

    def step() -> list[Tensor]:
        with torch.set_grad_enabled(setting.training):
            out = forward(*leaves)
        return [out.detach(), *(torch.autograd.grad(out, [*leaves, *weights], upstream) if setting.training else ())]

    return step


def attention_step(setting: Setting, attend: Attend) -> Step:
    return step_of(setting, partial(over_heads, attend))


def model_step(setting: Setting, layers: list[Weights], attend: Attend) -> Step:
    return step_of(setting, partial(transformer, layers, attend), weights_of(layers), inputs=2)


def captured(step: Step, pool: Any = None) -> torch.cuda.CUDAGraph:
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), pool, torch.cuda.current_stream()):
        step()
    return graph


def milliseconds(graph: torch.cuda.CUDAGraph, seconds: float) -> list[float]:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    samples: list[float] = []
    while len(samples) < LEAST_SAMPLES or sum(samples) < 1e3 * seconds:
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        samples.append(start.elapsed_time(end))
    return samples


def trial_of(setting: Setting, attend: Attend) -> Trial:
    step = attention_step(setting, attend)
    rows = [x[:, :: setting.tokens // 32 - 1].float().cpu().numpy() for x in step()]
    return Trial(median(milliseconds(captured(step), VARIANT_SECONDS)), rows)


def ranked(contestant: Contestant, shared: Shared) -> dict[str, Trial]:
    """The variants that ran and agree with the first of them, the fastest first."""
    trials = {name: trial for name in variants(contestant) if (trial := shared.trials.get((contestant, name)))}
    default = next(iter(trials.values()))
    for name, trial in list(trials.items()):
        if relative_error(trial.rows, default.rows) > ATTENTION_RELATIVE_ERROR:
            print(f"{contestant}: {name} is wrong", flush=True)
            del trials[name]
    return dict(sorted(trials.items(), key=lambda item: item[1].milliseconds))


def contestants_of(setting: Setting, mask: str) -> list[Contestant]:
    return [Contestant(setting, *each) for each in (("Dense", MASKS[mask]), ("Flex", mask), ("Ziggs", mask))]


def all_contestants(setting: Setting, masks: list[str]) -> list[Contestant]:
    return list(dict.fromkeys(each for mask in masks for each in contestants_of(setting, mask)))


def race(layers: list[Weights], entries: dict[Contestant, Attend], seconds: float) -> dict[Contestant, Result]:
    """Ziggs comes after Flex under the same mask, and is compared with it."""
    results: dict[Contestant, Result] = {}
    steps = {contestant: model_step(contestant.setting, layers, attend) for contestant, attend in entries.items()}
    expected: list[Tensor] = []
    for contestant, step in steps.items():
        torch.cuda.reset_peak_memory_stats()
        others = torch.cuda.memory_allocated() - sum(weight.nbytes for weight in weights_of(layers))
        out, *gradients = step()
        results[contestant] = {"peak_bytes": torch.cuda.max_memory_allocated() - others}
        # The gradient of the keys' bias is only noise, so the weights are judged together.
        found = [out, *gradients[:2], torch.cat([x.flatten() for x in gradients[2:]])] if gradients else [out]
        if contestant._replace(library="Flex") in steps and contestant.library == "Ziggs":
            results[contestant]["model_error"] = relative_error(found, expected)
        expected = found
        del out, gradients, found
    del expected
    torch.cuda.empty_cache()

    # The graphs never overlap, so they can share their memory, of which each takes 20 GB at the longest.
    pool = torch.cuda.graph_pool_handle()
    graphs = [(contestant, captured(step, pool)) for contestant, step in steps.items()]
    samples: dict[Contestant, list[float]] = {contestant: [] for contestant in steps}
    for turn in range(ROUNDS):
        for contestant, graph in random.Random(turn).sample(graphs, len(graphs)):
            samples[contestant] += milliseconds(graph, seconds / ROUNDS)
    for contestant, times in samples.items():
        p50, p95 = np.percentile(times, (50, 95)).tolist()
        results[contestant] |= {"p50_ms": p50, "p95_ms": p95, "samples": len(times)}
    return results


@contextmanager
def reported(subject: object) -> Iterator[None]:
    """What fails drops out and is named, so that the other results survive and no process waits for this one."""
    try:
        yield
    except Exception:
        print(f"{subject} failed: ...{traceback.format_exc()[-1200:]}", flush=True)
    with suppress(RuntimeError):  # A kernel's fault makes every later call fail.
        torch.cuda.empty_cache()


def work(setting: Setting | None, arguments: argparse.Namespace, shared: Shared) -> dict[Contestant, Result]:
    """Every process tries some variants. Those with a setting also run its model."""
    torch._dynamo.config.recompile_limit = 256
    torch.set_num_threads(1)
    # A graph cannot be captured on the default stream, and autograd wants one stream for all passes.
    torch.cuda.set_stream(torch.cuda.Stream())
    own = all_contestants(setting, arguments.only) if setting else []

    def meet(stage: str) -> None:
        if shared.barrier.wait() == 0:
            print(f"{time.time() - arguments.start:.0f} s: {stage}", flush=True)

    layers: list[Weights] = []
    if setting:
        with reported(setting):
            torch.manual_seed(setting.seed)
            layers = [make_layer(setting.training) for _ in range(LAYERS)]
            model_step(setting, layers[:2], lambda q, k, v: q + k + v)()
    ready = {}
    for jobs in [(each, "untuned") for each in own if each.library == "Ziggs"], iter(shared.jobs.get, None):
        for contestant, variant in jobs:
            with reported(f"{contestant}: {variant}"):
                ready[contestant, variant] = prepared(contestant, variant)
    meet("the variants are compiled")
    with shared.gpu:
        for (contestant, variant), attend in ready.items():
            with reported(f"{contestant}: {variant}"):
                shared.trials[contestant, variant] = trial_of(contestant.setting, attend)
    meet("the variants are timed")

    entries, trials = {}, {}
    for contestant in own:
        with reported(contestant):
            trials[contestant] = ranked(contestant, shared)
            job = contestant, next(iter(trials[contestant]))
            entries[contestant] = ready.get(job) or prepared(*job)
    meet("the fastest are loaded")
    results = {}
    with shared.gpu, reported(setting):
        results = race(layers, entries, arguments.seconds) if entries else {}
    for contestant, result in results.items():
        result["attention_ms"] = {name: trial.milliseconds for name, trial in trials[contestant].items()}
        if "model_error" in result:
            ours, peers = (
                next(iter(trials[each].values())) for each in (contestant, contestant._replace(library="Flex"))
            )
            result["attention_error"] = relative_error(ours.rows, peers.rows)
    return results


def case_columns(setting: Setting, mask: str) -> Result:
    return {"Mode": setting.mode, "Mask": mask, "Tokens": setting.tokens}


def contestant_row(mask: str, contestant: Contestant, result: Result) -> Result:
    setting = contestant.setting
    variant, attention_ms = next(iter(result["attention_ms"].items()))
    return case_columns(setting, mask) | {
        "Attention": f"{contestant.library}, {variant}",
        "P50, ms": result["p50_ms"],
        "P95, ms": result["p95_ms"],
        "Samples": result["samples"],
        "Tokens a second": round(1e3 * setting.batch * setting.tokens / result["p50_ms"]),
        "Peak memory, GiB": result["peak_bytes"] / 2**30,
        "One attention, us": round(1e3 * attention_ms),
    }


def speed_up_row(setting: Setting, mask: str, results: dict[Contestant, Result]) -> Result:
    dense, peer, ours = (results[each] for each in contestants_of(setting, mask))
    return case_columns(setting, mask) | {
        "Over dense": dense["p50_ms"] / ours["p50_ms"],
        "Over tuned Flex": peer["p50_ms"] / ours["p50_ms"],
        "Attention's difference from Flex": f"{ours['attention_error']:.1e}",
        "The model's": f"{ours['model_error']:.1e}",
    }


def report(settings: list[Setting], masks: list[str], results: dict[Contestant, Result]) -> None:
    cases = [(setting, mask) for setting in settings for mask in masks]
    entered = [(mask, each) for setting, mask in cases for each in contestants_of(setting, mask)]
    if results:
        print_table(contestant_row(mask, each, results[each]) for mask, each in entered if each in results)
    if whole := [case for case in cases if all(each in results for each in contestants_of(*case))]:
        print_table(speed_up_row(*case, results) for case in whole)
    faults = [f"{each} did not run." for _, each in entered if each not in results]
    for each, result in results.items():
        if (
            result.get("attention_error", 0) > ATTENTION_RELATIVE_ERROR
            or result.get("model_error", 0) > MODEL_RELATIVE_ERROR
        ):
            faults.append(f"{each} does not agree with Flex.")
    if faults:
        raise SystemExit("\n".join(faults))


def main() -> None:
    modes = ["inference", "training"]
    parser = make_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=MASKS, default=list(MASKS))
    parser.add_argument("--tokens", nargs="+", type=int, default=[4096, 16384, 65536], help="multiples of 128")
    parser.add_argument("--modes", nargs="+", choices=modes, default=modes)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=0.3, help="the least time for which each contestant runs")
    parser.add_argument("--processes", type=int, default=min(16, len(os.sched_getaffinity(0))))
    arguments = parser.parse_args(namespace=argparse.Namespace(start=time.time()))
    arguments.out.mkdir(parents=True, exist_ok=True)
    settings = [Setting(n, mode, arguments.batch, arguments.seed) for mode in arguments.modes for n in arguments.tokens]
    processes = max(arguments.processes, len(settings))
    peers = [
        each for setting in settings for each in all_contestants(setting, arguments.only) if each.library != "Ziggs"
    ]
    jobs = [(each, variant) for each in peers for variant in variants(each)]
    # The slow ones go first. Mixing the rest keeps many processes from holding the largest mask at once.
    random.Random(0).shuffle(jobs)
    jobs.sort(key=lambda job: not job[0].setting.training)

    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    results: dict[Contestant, Result] = {}
    spawn = multiprocessing.get_context("spawn")
    with multiprocessing.get_context("fork").Manager() as manager, ProcessPoolExecutor(processes, spawn) as pool:
        shared = Shared(manager.Queue(), manager.dict(), manager.Barrier(processes), manager.Lock())
        for job in *jobs, *[None] * processes:
            shared.jobs.put(job)
        tasks = [*settings, *[None] * (processes - len(settings))]
        for done in as_completed([pool.submit(work, each, arguments, shared) for each in tasks]):
            if done.exception():
                shared.barrier.abort()
            if found := done.result():
                results |= found
                save(arguments, {str(each): result | {"batch": arguments.batch} for each, result in results.items()})
    print(f"{time.time() - arguments.start:.0f} s in all")
    report(settings, arguments.only, results)


if __name__ == "__main__":
    main()
