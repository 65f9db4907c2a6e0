"""Each feature but attention's forward pass, on drawn sizes, with its peers and its floor. Ziggs is never tuned."""

import argparse
import importlib.util
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import experts
import numpy as np
import sparse
import sparse_peers
import topk
import torch
import ziggs
from accuracy import relative_error
from cases import Case
from floors import attention_floor_us, dense_bytes, floor_us
from peers import Problem, attempt, dense_attention, flex_attention, step
from plan import Plan, sizes_of, tensors_of
from sweep_cases import all_pairs, compile_case, draw_case, drawn_between
from sweep_programs import compile_seconds, mask_options, pattern_options
from torch import Tensor
from torch.nn.functional import linear

import decode

Work = Callable[[], Any]
Options = Callable[[Path], list[str]]  # For a program, given a directory to write in.
BACKWARD_CASES = "length-333", "single-5000", "short-500", "density-100", "dim-192", "per-item-window"
SPARSE_CASES = "length-1001", "single-30011", "short-500", "density-2", "density-30", "dim-256"
DRAWS = 6  # Of each feature.

normal = partial(torch.randn, device="cuda", dtype=torch.bfloat16)


class Trial(NamedTuple):
    sizes: str
    ours: Work
    peers: Mapping[str, Work]
    floor_us: float
    error: Callable[[], float]  # Relative to the norm of the right result.
    cpp_plan: Callable[[Path], Plan]  # Its last tensors get what `ours` gives.
    tuner_options: Options | None = None


def mode_options(text: str, stores: bool = False) -> Options:
    """For an operation with no schedule."""
    return lambda directory: [*text.split(), *(["-o", str(directory / "tuned.ztiles")] if stores else [])]


class Draw:
    def __init__(self, arguments: argparse.Namespace, index: int, rng: np.random.Generator) -> None:
        self.arguments, self.index, self.rng = arguments, index, rng

    def size(self, least: float, most: float, multiple: int = 1) -> int:
        return max(1, round(drawn_between(self.rng, least, most) / multiple)) * multiple

    def spread(self, least: float, most: float, multiple: int = 1) -> int:
        """Each of a feature's draws has its own stretch of the range."""
        ends = np.geomspace(least, most, DRAWS + 1)
        return self.size(ends[self.index], ends[self.index + 1], multiple)

    def pick(self, *choices: Any) -> Any:
        return choices[self.rng.integers(len(choices))]


def compiled_plan(
    draw: Draw,
    options: Options,
    operation: str,
    sizes: tuple[int, int, int, int],
    tensors: list[Tensor],
    directory: Path,
) -> Plan:
    """The C++ plan of what `ziggs-sched` compiles."""
    compile_seconds(draw.arguments, options(directory))
    return Plan(draw.arguments.build, directory / "mask.zsched", operation, sizes, tensors)


def unscheduled_plan(draw: Draw, operation: str, numbers: list[int], tensors: list[Tensor], _: Path) -> Plan:
    return Plan(draw.arguments.build, None, operation, numbers, tensors)


def compiled(case: Case, seed: int) -> tuple[Tensor, ziggs.Schedule, str]:
    cells, schedule = compile_case(case, seed)
    shape = f"{case.batch}, {case.heads}/{case.kv_heads}, {case.tokens}, {case.head_dim}"
    return cells, schedule, f"{shape}; {100 * schedule.density:.3g}%, block {case.block}"


def backward(draw: Draw) -> Trial:
    case, seed = draw_case(BACKWARD_CASES[draw.index], draw.arguments.seed), draw.arguments.seed
    cells, schedule, sizes = compiled(case, seed)
    tensors = tensors_of(case, "attention", 0, torch.bfloat16)
    peers = {name: partial(step, attend, *tensors) for name, attend in dense_attention(case).items()}
    flex: list[Work] = []
    for name, build in flex_attention(Problem(case, cells, seed, True, None)):
        with attempt({}, name):
            flex.append(peers.setdefault(f"Flex: {name}", partial(step, build().attend, *tensors)))
    ours = partial(step, partial(ziggs.attention, schedule=schedule), *tensors)
    floor = attention_floor_us(case, 3.5 * all_pairs(case) * schedule.density)
    options = partial(pattern_options, case=case, cells=cells, operation="attention,backward")
    q, k, v, _ = tensors
    outputs = [q.new_empty(q.shape[:3], dtype=torch.float32), *map(torch.empty_like, (q, q, k, v))]
    return Trial(
        sizes,
        ours,
        peers,
        max(floor, floor_us(6 * dense_bytes(case))),
        lambda: relative_error(ours(), flex[0]()),
        partial(compiled_plan, draw, options, "backward", sizes_of(case), [*tensors, *outputs]),
        options,
    )


def sparse_case(draw: Draw) -> Case:
    """The peers take whole blocks, and one mask for the batch."""
    case = draw_case(SPARSE_CASES[draw.index], draw.arguments.seed)
    return replace(case, tokens=-(-case.tokens // case.block) * case.block, mask_batch=1, causal=False)


def product(operation: sparse_peers.Operation, draw: Draw) -> Trial:
    case = sparse_case(draw)
    cells, schedule, sizes = compiled(case, draw.arguments.seed)
    cells = cells.cuda()
    left, right, _ = tensors = tensors_of(case, operation, int(cells.sum()), torch.bfloat16)
    ours = partial(getattr(ziggs, operation), left, right, schedule)
    peers = sparse_peers.contestants(operation, case, cells, left, right, draw.arguments.triton_matmul)
    pairs = all_pairs(case) * schedule.density
    options = partial(pattern_options, case=case, cells=cells, operation=operation)
    return Trial(
        sizes,
        ours,
        {name: peer.run for name, peer in peers.items()},
        floor_us(dense_bytes(case) + 2 * pairs, 2 * case.head_dim * pairs),
        lambda: sparse.relative_error(sparse_peers.Workload(operation, case, cells, left, right), False, ours()),
        partial(compiled_plan, draw, options, operation, sizes_of(case), tensors),
        options,
    )


def softmax(draw: Draw) -> Trial:
    """No library has it, so the peer is a copy."""
    case = sparse_case(draw)
    cells, schedule, sizes = compiled(case, draw.arguments.seed)
    scores = tensors_of(case, "spmm", int(cells.sum()), torch.bfloat16)[0]
    ours = partial(ziggs.softmax, scores, schedule)

    def error() -> float:
        found, given = (x[-1, -int(cells[-1, -1].sum()) :].transpose(0, 1).flatten(1) for x in (ours(), scores))
        return relative_error([found], [given.double().softmax(1)])

    options = partial(pattern_options, case=case, cells=cells, operation="spmm")
    plan = partial(compiled_plan, draw, options, "softmax", sizes_of(case), [scores, torch.empty_like(scores)])
    return Trial(sizes, ours, {"A copy": scores.clone}, floor_us(2 * scores.nbytes), error, plan)


def pruned_linear(draw: Draw) -> Trial:
    block, tokens, percent = draw.pick(16, 32, 64, 128), draw.spread(1, 20_000), draw.size(5, 30)
    inputs, outputs = (draw.size(1024, 16_384, block) for _ in range(2))
    live = torch.rand(outputs // block, inputs // block, device="cuda") < percent / 100
    x, dense = normal(tokens, inputs), normal(outputs, inputs)
    blocks = dense.view(len(live), block, -1, block).transpose(1, 2).mul_(live[:, :, None, None])[live].contiguous()
    ours = partial(ziggs.linear, x, blocks, ziggs.compile(live.cpu(), block=block))
    options = partial(mask_options, cells=live, options=f"--op linear --block {block} --value-dim {tokens}")
    return Trial(
        f"{tokens} tokens, {inputs} to {outputs}; {percent}%, block {block}",
        ours,
        {"cuBLAS": partial(linear, x, dense)},
        floor_us(blocks.nbytes + 2 * tokens * (inputs + outputs), 2 * tokens * blocks.numel()),
        lambda: relative_error([ours()[-64:]], [linear(x[-64:].double(), dense.double())]),
        partial(compiled_plan, draw, options, "linear", (1, 1, 1, tokens), [x, blocks, x.new_empty(tokens, outputs)]),
        options,
    )


def packed(draw: Draw) -> Trial:
    """Against the dense layer that it replaces."""
    tokens, group = draw.spread(1, 20_000), draw.pick(4, 6, 8)
    inputs, outputs = draw.size(1024, 8192, 48), draw.size(1024, 8192, 8)
    x = normal(tokens, inputs)
    weights = ziggs.weights.pack(normal(outputs, inputs), f"{group - 2}:{group}", prune=True)
    dense = weights.unpack().cuda()
    ours = partial(ziggs.weights.PackedLinear(weights), x)
    arranged = weights.get_buffer("arranged")
    return Trial(
        f"{tokens} tokens, {inputs} to {outputs}; {weights.pattern}",
        ours,
        {"cuBLAS": partial(linear, x, dense)},
        floor_us(
            dense.nbytes * (1 - 2 / group) + 2 * tokens * (inputs + outputs),
            2 * tokens * dense.numel() * (1 - 2 / group),
        ),
        lambda: relative_error([ours()[-64:]], [linear(x[-64:].double(), dense.double())]),
        partial(unscheduled_plan, draw, "packed", [group], [x, arranged, x.new_empty(tokens, outputs)]),
        mode_options(f"--weights {outputs}x{inputs} --pattern {weights.pattern} --tokens {tokens}", stores=True),
    )


def mixture(draw: Draw) -> Trial:
    count, tokens = draw.pick(8, 16, 60, 160), draw.spread(1, 20_000)
    case = experts.Case(count, draw.pick(1, 2, 4, 6), draw.size(512, 4096, 64), draw.size(256, 2048, 64), tokens)
    with torch.device("cuda"):
        inputs = experts.make_inputs(case)._replace(indices=experts.route(case, "skewed"))
    gate, up = inputs.gate_up.chunk(2, dim=1)
    ours = partial(ziggs.experts, *inputs[:3], up=up, down=inputs.down, gate=gate)
    peers = {"eager": experts.peer, "compiled": torch.compile(experts.peer, dynamic=False)}
    weights = 3 * case.model_dim * case.hidden_dim
    return Trial(
        f"{tokens} tokens, {case.top_k} of {count} experts, {case.model_dim} by {case.hidden_dim}",
        ours,
        {f"PyTorch: {name}": partial(layer, inputs) for name, layer in peers.items()},
        floor_us(2 * weights * len(inputs.indices.unique()) + 2 * inputs.x.nbytes, 2 * weights * tokens * case.top_k),
        lambda: relative_error([ours()], [experts.reference(inputs)]),
        lambda _: experts.cpp_layer(draw.arguments.build, inputs),
    )


def top_k(draw: Draw) -> Trial:
    columns, dtype, sort = draw.spread(8, 4e6), draw.pick(*topk.DTYPES), draw.pick(False, True)
    rows, k = max(1, draw.size(1e5, 1e8) // columns), draw.size(1, min(columns / 2, 4096))
    scores = normal(rows, columns, dtype=topk.DTYPES[dtype])
    ours = partial(ziggs.topk, scores, k, sorted=sort)
    peers: dict[str, Work] = {"torch": partial(torch.topk, scores, k, sorted=sort)}
    if importlib.util.find_spec("flashinfer"):
        peers |= {f"FlashInfer: {name}": way for name, way in topk.flashinfer_ways(scores, k, sort)}
    return Trial(
        f"{rows} x {columns}, k {k}, {dtype}{', sorted' * sort}",
        ours,
        peers,
        floor_us(scores.nbytes + rows * k * (scores.itemsize + 8)),
        lambda: float(not topk.is_right(ours, scores, torch.topk(scores, k).values)),
        partial(unscheduled_plan, draw, "topk", [sort], [scores, *map(torch.zeros_like, ours())]),
        mode_options(f"--topk {rows}x{columns} -k {k} --dtype {dtype} {'' if sort else '--unsorted'}"),
    )


def selection(draw: Draw) -> Trial:
    """The peer pools, scores and ranks with PyTorch's operations."""
    block, heads, dim = draw.pick(16, 32, 64, 128), draw.pick(4, 12, 32), draw.pick(64, 128)
    tokens = draw.spread(1024, min(262_144, 4096 * block), block)
    k, inputs = max(1, tokens // block // 10), [normal(1, heads, tokens, dim) for _ in "qk"]

    def peer(queries: Tensor, keys: Tensor) -> Tensor:
        queries, keys = (x.unflatten(2, (-1, block)).mean(3, dtype=torch.float32) for x in (queries, keys))
        scores = queries @ keys.mT
        return torch.zeros_like(scores, dtype=torch.bool).scatter_(3, scores.topk(k, sorted=False).indices, True)

    ours = partial(ziggs.select_blocks, *inputs, block=block, top_k=k, sink_blocks=0, local_blocks=0)
    peers = {"eager": peer, "compiled": torch.compile(peer, dynamic=False)}
    return Trial(
        f"1, {heads}, {tokens}, {dim}; {k} blocks of {block}",
        ours,
        {f"PyTorch: {name}": partial(way, *inputs) for name, way in peers.items()},
        floor_us(2 * inputs[0].nbytes + heads * (tokens // block) ** 2),
        lambda: float((ours() != peer(*inputs)).float().mean()),
        partial(unscheduled_plan, draw, "selection", [block, k], [*inputs, torch.zeros_like(ours())]),
        mode_options(
            f"--select 1x{tokens} --heads {heads} --kv-heads {heads} --head-dim {dim} --block {block} -k {k} "
            "--sink-blocks 0 --local-blocks 0"
        ),
    )


def decode_step(draw: Draw) -> Trial:
    page, kv_heads, group = draw.pick(16, 32, 64, 128), draw.pick(1, 2, 4, 8), draw.pick(1, 4, 7, 16)
    tokens, dim = draw.spread(2048, 1_048_576, page), draw.pick(64, 128, 256)
    batch = max(1, draw.size(2**24, 2**29) // (tokens * kv_heads * dim))
    setting = decode.Setting(batch, tokens, torch.bfloat16, group * kv_heads, kv_heads, dim, page)
    ours, peers, error, tensors = decode.contestants(setting)
    summary_bytes = batch * kv_heads * tokens // page * 4 * dim
    return Trial(
        f"{batch}, {setting.heads}/{kv_heads}, {tokens}, {dim}; pages of {page}",
        ours["step"],
        {f"SDPA: {name}": work for name, work in peers.items()},
        floor_us(setting.kept_bytes + summary_bytes),
        error,
        partial(unscheduled_plan, draw, "decode", [setting.kept_pages], tensors),
        mode_options(
            f"--decode {batch}x{tokens} --heads {setting.heads} --kv-heads {kv_heads} --head-dim {dim} --page {page} "
            f"-k {setting.kept_pages}",
            stores=True,
        ),
    )


FEATURES: dict[str, Callable[[Draw], Trial]] = {
    "backward": backward,
    "sddmm": partial(product, "sddmm"),
    "spmm": partial(product, "spmm"),
    "softmax": softmax,
    "linear": pruned_linear,
    "packed": packed,
    "experts": mixture,
    "topk": top_k,
    "selection": selection,
    "decode": decode_step,
}
