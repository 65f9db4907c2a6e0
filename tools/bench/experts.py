"""Times the experts layer against the same layer on PyTorch's grouped GEMM, and prints the table for the docs.

    python3 tools/bench/experts.py [--build DIR] [--seed N] [--only NAME ...]

PyTorch's time is the better of eager and torch.compile. "GEMMs alone" is its two grouped GEMMs with no sort, gather,
activation or combine. The last columns time the forward and backward passes together, since keeping what the backward
pass needs slows the forward one. Every layer's output and gradients are checked against float64.
"""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import torch
from plan import Plan
from timing import in_turns
from torch.nn.functional import grouped_mm, silu

RELATIVE_ERROR = 1e-2
ROUNDS = 7


class Case(NamedTuple):
    experts: int
    top_k: int
    model_dim: int
    hidden_dim: int
    tokens: int


CASES = {
    "mixtral-8x7b": Case(8, 2, 4096, 14336, 8192),
    "qwen3-30b-a3b": Case(128, 8, 2048, 768, 8192),
    "mixtral-8x7b-decode": Case(8, 2, 4096, 14336, 64),
    "qwen3-30b-a3b-decode": Case(128, 8, 2048, 768, 64),
}
ROUTINGS = ("even", "random", "skewed")


class Inputs(NamedTuple):
    x: torch.Tensor
    indices: torch.Tensor
    weights: torch.Tensor
    gate_up: torch.Tensor
    down: torch.Tensor


def make_inputs(case: Case) -> Inputs:
    normal = partial(torch.randn, dtype=torch.bfloat16)
    return Inputs(
        normal(case.tokens, case.model_dim),
        torch.zeros(case.tokens, case.top_k, dtype=torch.int64),
        torch.randn(case.tokens, case.top_k).softmax(1),
        normal(case.experts, 2 * case.hidden_dim, case.model_dim) * case.model_dim**-0.5,
        normal(case.experts, case.model_dim, case.hidden_dim) * case.hidden_dim**-0.5,
    )


def route(case: Case, routing: str) -> torch.Tensor:
    """Even gives each expert exactly as many tokens. Random draws them uniformly, and skewed by Zipf's law."""
    if routing == "even":
        return (torch.randperm(case.tokens)[:, None] * case.top_k + torch.arange(case.top_k)) % case.experts
    popularity = (torch.randperm(case.experts) + 1.0) ** (-1 if routing == "skewed" else 0)
    return torch.multinomial(popularity.repeat(case.tokens, 1), case.top_k)


def sort(x: torch.Tensor, indices: torch.Tensor, experts: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The order, the sorted rows, and where each expert's rows end. Short keys make the radix sort quicker."""
    keys, order = indices.flatten().to(torch.int16).sort()
    ends = torch.searchsorted(
        keys, torch.arange(experts, dtype=keys.dtype, device=x.device), right=True, out_int32=True
    )
    return order, x[order // indices.shape[1]], ends


def peer(inputs: Inputs) -> torch.Tensor:
    x, indices, weights, gate_up, down = inputs
    order, rows, ends = sort(x, indices, len(down))
    gate, up = grouped_mm(rows, gate_up.mT, offs=ends).chunk(2, dim=1)
    results = grouped_mm(silu(gate) * up, down.mT, offs=ends)
    positions = torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=x.device))
    return (results[positions.view_as(indices)] * weights[:, :, None]).sum(1).to(x.dtype)


def peer_products(inputs: Inputs) -> Callable[[], object]:
    _, rows, ends = sort(inputs.x, inputs.indices, len(inputs.down))
    gate, up = grouped_mm(rows, inputs.gate_up.mT, offs=ends).chunk(2, dim=1)
    hidden = silu(gate) * up
    return lambda: (grouped_mm(rows, inputs.gate_up.mT, offs=ends), grouped_mm(hidden, inputs.down.mT, offs=ends))


def reference(inputs: Inputs) -> torch.Tensor:
    x = inputs.x.double()
    out = torch.zeros_like(x)
    for expert, (gate_up, down) in enumerate(zip(inputs.gate_up, inputs.down, strict=True)):
        tokens, choices = torch.where(inputs.indices == expert)
        gate, up = (x[tokens] @ gate_up.double().T).chunk(2, dim=1)
        out.index_add_(0, tokens, (silu(gate) * up) @ down.double().T * inputs.weights[tokens, choices, None])
    return out


def train(layer: Callable[[Inputs], torch.Tensor], inputs: Inputs, upstream: torch.Tensor) -> Sequence[torch.Tensor]:
    """The output, and the gradients of x and of the three weights."""
    leaves = Inputs(*(tensor.detach().requires_grad_(tensor.is_floating_point()) for tensor in inputs))
    out = layer(leaves)
    return out.detach(), *torch.autograd.grad(out, (leaves.x, *leaves[2:]), upstream.to(out.dtype))


def cpp_layer(build: Path, inputs: Inputs) -> Plan:
    return Plan(build, None, "experts", (), [*inputs, torch.full_like(inputs.x, torch.nan)])


def cpp_step(build: Path, inputs: Inputs, upstream: torch.Tensor) -> Callable[[], Sequence[torch.Tensor]]:
    """It returns what `train` does."""
    out, *gradients = (torch.full_like(like, torch.nan) for like in (inputs.x, inputs.x, *inputs[2:]))
    projections = inputs.x.new_empty(2, inputs.indices.numel(), inputs.down.size(2))
    plan = Plan(build, None, "experts", (), [*inputs, out, projections, upstream, *gradients])

    def step() -> Sequence[torch.Tensor]:
        plan()
        return out, *gradients

    return step


def error_of(found: Sequence[torch.Tensor], exact: Sequence[torch.Tensor]) -> float:
    """The largest relative error, or NaN."""
    norm = partial(torch.linalg.vector_norm, dtype=torch.float32)
    errors = [norm((ours - right).to(ours.dtype)) / norm(ours) for ours, right in zip(found, exact, strict=False)]
    return float(torch.stack(errors).max())


def measure(name: str, build: Path) -> list[tuple[float, float]]:
    """Prints the case's rows, and returns their speed-ups without the backward pass and with it."""
    case = CASES[name]
    with torch.device("cuda"):
        inputs = make_inputs(case)
        routings = {routing: route(case, routing) for routing in ROUTINGS}
    upstream = torch.randn_like(inputs.x)
    peers = {"eager": peer, "compiled": torch.compile(peer, dynamic=False, fullgraph=True)}
    layers: dict[str, Callable[[], torch.Tensor]] = {"ziggs": cpp_layer(build, inputs)}
    steps: dict[str, Callable[[], Sequence[torch.Tensor]]] = {"ziggs": cpp_step(build, inputs, upstream)}
    for key, layer in peers.items():
        layers[key], steps[key] = partial(layer, inputs), partial(train, layer, inputs, upstream)
    speed_ups = []
    for routing, indices in routings.items():
        inputs.indices.copy_(indices)
        exact = train(reference, inputs, upstream)
        errors = {key: error_of([work()], exact) for key, work in layers.items()}
        errors |= {f"{key} with backward": error_of(work(), exact) for key, work in steps.items()}
        if not all(error < RELATIVE_ERROR for error in errors.values()):
            raise SystemExit(f"{name} with {routing} routing does not match float64: {errors}")
        times = in_turns({**layers, "products": peer_products(inputs)}, ROUNDS)
        best = min(peers, key=times.__getitem__)
        step_times = in_turns(steps, ROUNDS)
        best_step = min(step_times[key] for key in peers)
        speed_ups.append((times[best] / times["ziggs"], best_step / step_times["ziggs"]))
        flop = 6 * case.tokens * case.top_k * case.model_dim * case.hidden_dim
        print(
            f"| {name} | {case.tokens} | {routing} | {times[best]:.0f} | {times['products']:.0f} "
            f"| {times['ziggs']:.0f} | {speed_ups[-1][0]:.2f} | {flop / times['ziggs'] / 1e6:.0f} "
            f"| {errors['ziggs'] / errors[best]:.2f} "
            f"| {best_step:.0f} | {step_times['ziggs']:.0f} | {speed_ups[-1][1]:.2f} |",
            flush=True,
        )
    return speed_ups


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES, metavar="NAME")
    arguments = parser.parse_args()
    torch.manual_seed(arguments.seed)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, microseconds\n")
    print(
        "| Case | Tokens | Routing | PyTorch | GEMMs alone | Ziggs | Speed-up | TFLOP/s | Error / PyTorch's "
        "| With backward: PyTorch | Ziggs | Speed-up |"
    )
    print("|---|--:|---|" + "--:|" * 9)
    rows = [row for name in arguments.only for row in measure(name, arguments.build)]
    for title, speed_ups in zip(("Forward", "With backward"), zip(*rows, strict=True), strict=True):
        mean = geometric_mean(speed_ups)
        print(f"\n{title}, the speed-up's geometric mean is {mean:.2f}, and its least {min(speed_ups):.2f}.")


if __name__ == "__main__":
    main()
