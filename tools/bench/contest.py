"""One attention case: compiles the peers, and then takes the GPU to check and time every contestant."""

import argparse
import signal
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import torch
import ziggs
from accuracy import Reference, relative_error
from driver import Result
from flex import Attend
from peers import SPECIALISED, Problem, Way, attempt, flex_attention, require, step
from plan import Plan, empty_tensors, sizes_of, tensors_of
from timing import gpu_to_itself, in_turns
from torch import Tensor

PEER_RELATIVE_ERROR = 1e-2
FINALISTS = 2  # Of each peer.
RUNNER_UP_MARGIN = 1.2  # A specialised peer's second way is timed again if its first time was this close.
ROUNDS = 3
CHANGING = ("selected", "random", "documents")
SHARPENING = 8  # Q and K are checked again at this scale.
PATIENCE_S = 60  # A kernel that hangs ends its process, so that the other cases go on.

Work = Callable[[], list[Tensor]]


def finalists_of(times: dict[str, float]) -> dict[str, list[str]]:
    finalists: dict[str, list[str]] = {}
    for name in sorted(times, key=times.__getitem__):
        peer = name.split(":")[0]
        best = finalists.setdefault(peer, [])
        if not best or (len(best) < FINALISTS and (peer == "Flex" or times[name] < RUNNER_UP_MARGIN * times[best[0]])):
            best.append(name)
    return finalists


def dynamic_mask(problem: Problem) -> ziggs.DynamicMask | None:
    """For the cases that stand for masks which change at every call."""
    case = problem.case
    if not case.name.startswith(CHANGING):
        return None
    if case.block > 1:
        return ziggs.DynamicMask.from_blocks(problem.cells.cuda(), block=case.block, causal=case.causal)
    lengths = torch.from_numpy(case.drawn(problem.seed)).bincount()
    return ziggs.DynamicMask.from_documents(
        torch.nn.functional.pad(lengths.cumsum(0), (1, 0)).cuda(), causal=case.causal
    )


class Contest:
    """A peer's ways are named `peer: way`."""

    def __init__(self, problem: Problem, arguments: argparse.Namespace, peers: list[str]) -> None:
        self.problem, self.arguments = problem, arguments
        self.ways: dict[str, Way] = {}
        self.failures: dict[str, str] = {}
        for peer, ways in {"Flex": flex_attention, **{name: SPECIALISED[name] for name in peers}}.items():
            with attempt(self.failures, peer):
                for name, build in ways(problem):
                    with attempt(self.failures, f"{peer}: {name}"):
                        self.ways[f"{peer}: {name}"] = build()
        # What can be done beforehand shortens the turn on the GPU.
        if not problem.backward:
            self.sm_80_plan(empty_tensors(problem.case))
        torch.cuda.current_blas_handle()
        torch.cuda.empty_cache()

    def schedule_path(self, kind: str) -> Path:
        return Path(self.arguments.out / kind / f"{self.problem.case.name}.zsched")

    def sm_80_plan(self, tensors: list[Tensor]) -> Plan:
        sizes = sizes_of(self.problem.case)
        return Plan(self.arguments.build, self.schedule_path("untuned"), "attention", sizes, tensors, "sm_80")

    def ours(self, inputs: list[Tensor]) -> dict[str, Attend]:
        ours: dict[str, Attend] = {
            kind: partial(ziggs.attention, schedule=ziggs.load(self.schedule_path(kind)), strict=True)
            for kind in ("tuned", "untuned")
        }
        if not self.problem.backward:
            plan = self.sm_80_plan([*inputs, torch.empty_like(inputs[0])])
            ours["sm_80"] = lambda *_: plan()
        if (mask := dynamic_mask(self.problem)) is not None:
            ours["dynamic"] = partial(ziggs.attention, schedule=mask)
        return ours

    def right_peers(self, tensors: list[Tensor], reference: Reference) -> dict[str, Work]:
        """`tensors` are the inputs and any upstream gradient."""
        arranged = cache(lambda arrange: [arrange(x) for x in tensors])
        peers: dict[str, Work] = {}
        for name, way in self.ways.items():
            with attempt(self.failures, name):
                work = partial(step, way.attend, *arranged(way.arrange))
                error = relative_error(work(), reference.exact)
                require(error <= PEER_RELATIVE_ERROR, f"it is wrong, by {error:.1e}")
                peers[name] = work
        return peers

    def run(self) -> Result:
        torch.cuda.synchronize()
        with gpu_to_itself():
            signal.alarm(PATIENCE_S)
            start = time.monotonic()
            result = self.check_and_time()
            signal.alarm(0)
            torch.cuda.empty_cache()
            return result | {"failures": self.failures, "gpu_s": time.monotonic() - start}

    def check_and_time(self) -> Result:
        case, cells = self.problem.case, self.problem.cells.cuda()
        torch.manual_seed(self.problem.seed)
        *inputs, gradient = tensors_of(case, "attention", 0, torch.bfloat16)
        upstream = gradient if self.problem.backward else None
        tensors = inputs if upstream is None else [*inputs, upstream]
        ours = {name: partial(step, attend, *tensors) for name, attend in self.ours(inputs).items()}
        reference = Reference(case, cells, inputs, upstream)
        result: Result = {"error": max(reference.share_of_allowed(work()) for work in ours.values())}
        peers = self.right_peers(tensors, reference)
        del reference

        result["ways"] = in_turns(peers, 1)
        finalists = finalists_of(result["ways"])
        times = in_turns(ours | {name: peers[name] for names in finalists.values() for name in names}, ROUNDS)
        result |= {name: times[name] for name in ours}
        result["peers"] = {peer: min(times[name] for name in names) for peer, names in finalists.items()}
        result["flex"] = result["peers"].pop("Flex")

        for x in inputs[:2]:
            x *= SHARPENING
        return result | {"sharp error": Reference(case, cells, inputs, upstream).share_of_allowed(ours["tuned"]())}
