"""One attention case: compiles the peers, and then takes the GPU to check and time every contestant."""

import argparse
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial

import torch
import ziggs
from accuracy import Reference, relative_error
from cases import Case
from driver import Result
from flex import Attend
from peers import SPECIALISED, Problem, Refusal, Way, flex_attention, step
from plan import Plan, sizes_of, tensors_of
from timing import gpu_to_itself, in_turns
from torch import Tensor

PEER_RELATIVE_ERROR = 1e-2
FINALISTS = 2  # Of each peer.
ROUNDS = 3
SHARPENING = 8  # Q and K are checked again at this scale.
PATIENCE_S = 60  # A kernel that hangs ends its process, so that the other cases go on.

Work = Callable[[], list[Tensor]]


class Contest:
    """A peer's ways are named `peer: way`."""

    def __init__(self, problem: Problem, arguments: argparse.Namespace, peers: list[str]) -> None:
        self.problem, self.arguments = problem, arguments
        self.ways: dict[str, Way] = {}
        self.failures: dict[str, str] = {}
        for peer, ways in {"Flex": flex_attention, **{name: SPECIALISED[name] for name in peers}}.items():
            with self.attempt(peer):
                for name, build in ways(problem):
                    with self.attempt(f"{peer}: {name}"):
                        self.ways[f"{peer}: {name}"] = build()
        torch.cuda.empty_cache()

    @contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        try:
            yield
        except ModuleNotFoundError as failure:
            self.failures[name] = f"{failure.name} is not installed"
        except Exception as failure:  # Compilers refuse some tilings, in many ways.
            kind = "" if isinstance(failure, Refusal) else f"{type(failure).__name__}: "
            self.failures[name] = kind + " ".join(str(failure).split())[:200]

    def ours(self, case: Case, inputs: list[Tensor]) -> dict[str, Attend]:
        arguments = self.arguments
        paths = {name: arguments.out / name / f"{case.name}.zsched" for name in ("tuned", "untuned")}
        ours: dict[str, Attend] = {
            name: partial(ziggs.attention, schedule=ziggs.load(path), strict=True) for name, path in paths.items()
        }
        if not arguments.backward:
            tensors = [*inputs, torch.empty_like(inputs[0])]
            plan = Plan(arguments.build, paths["untuned"], "attention", sizes_of(case), tensors, "sm_80")
            ours["sm_80"] = lambda *_: plan()
        return ours

    def right_peers(self, tensors: list[Tensor], reference: Reference) -> dict[str, Work]:
        """`tensors` are the inputs and any upstream gradient."""
        arranged = cache(lambda arrange: [arrange(x) for x in tensors])
        peers: dict[str, Work] = {}
        for name, way in self.ways.items():
            with self.attempt(name):
                work = partial(step, way.attend, *arranged(way.arrange))
                if (error := relative_error(work(), reference.exact)) > PEER_RELATIVE_ERROR:
                    raise Refusal(f"it is wrong, by {error:.1e}")
                peers[name] = work
        return peers

    def run(self) -> Result:
        torch.cuda.synchronize()
        with gpu_to_itself():
            signal.alarm(PATIENCE_S)
            start = time.monotonic()
            result = self.check_and_time()
            torch.cuda.empty_cache()
            return result | {"failures": self.failures, "gpu_s": time.monotonic() - start}

    def check_and_time(self) -> Result:
        case, cells = self.problem.case, self.problem.cells.cuda()
        torch.manual_seed(self.problem.seed)
        *inputs, gradient = tensors_of(case, "attention", 0, torch.bfloat16)
        upstream = gradient if self.problem.backward else None
        tensors = inputs if upstream is None else [*inputs, upstream]
        ours = {name: partial(step, attend, *tensors) for name, attend in self.ours(case, inputs).items()}
        reference = Reference(case, cells, inputs, upstream)
        result: Result = {"error": max(reference.share_of_allowed(work()) for work in ours.values())}
        peers = self.right_peers(tensors, reference)
        del reference

        result["ways"] = in_turns(peers, 1)
        ranked: dict[str, list[str]] = {}
        for name in sorted(peers, key=result["ways"].get):
            ranked.setdefault(name.split(":")[0], []).append(name)
        finalists = {peer: names[:FINALISTS] for peer, names in ranked.items()}
        times = in_turns(ours | {name: peers[name] for names in finalists.values() for name in names}, ROUNDS)
        result |= {name: times[name] for name in ours}
        result["peers"] = {peer: min(times[name] for name in names) for peer, names in finalists.items()}
        result["flex"] = result["peers"].pop("Flex")

        for x in inputs[:2]:
            x *= SHARPENING
        return result | {"sharp error": Reference(case, cells, inputs, upstream).share_of_allowed(ours["tuned"]())}
