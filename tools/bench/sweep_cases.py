"""The sweep's cases. Each fixes what its name says, and a seed draws the rest."""

import zlib
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
import ziggs
from cases import Case, document_ids, selected, table, uniform

MOST_CELLS = 2**26  # Of a mask, over its planes.
MOST_PAIRS = 2**32  # Live, over the batch and the heads. That is some milliseconds.
MOST_PAIRS_IN_FLOAT32 = 2**28
KINDS = "window", "random", "selected", "documents"

AXES: dict[str, dict[str, Any]] = {
    **{f"length-{tokens}": {"tokens": tokens} for tokens in (128, 333, 1001, 4097, 16383, 65536, 262147, 1048576)},
    **{f"single-{n}": {"tokens": n, "batch": 1, "heads": 1} for n in (128, 777, 5000, 30011, 200000, 1048576)},
    "short-128": {"tokens": 128, "batch": 4096, "heads": 4},
    "short-197": {"tokens": 197, "batch": 2000, "heads": 6},
    "short-256": {"tokens": 256, "batch": 3000, "heads": 1, "per_item": True},
    "short-500": {"tokens": 500, "batch": 1000, "heads": 2, "per_item": True},
    "density-0.1": {"density": 0.001, "tokens": 131072, "kind": "random"},
    "density-0.5": {"density": 0.005, "tokens": 50000, "kind": "selected"},
    **{f"density-{n}": {"density": n / 100, "kind": "random", "causal": False} for n in (2, 10, 30, 60, 80, 95, 100)},
    "density-causal": {"density": 1.0, "kind": "window", "causal": True},
    **{f"dim-{dim}": {"head_dim": dim} for dim in (32, 72, 96, 160, 192, 256)},
    **{f"float16-{dim}": {"head_dim": dim, "dtype": "float16"} for dim in (64, 128)},
    **{f"float32-{dim}": {"head_dim": dim, "dtype": "float32"} for dim in (64, 128)},
    **{f"per-item-{kind}": {"batch": 6, "per_item": True, "kind": kind} for kind in KINDS},
    **{f"tokens-{kind}": {"block": 1, "kind": kind} for kind in ("window", "dilated", "documents")},
    "tokens-per-item": {"block": 1, "kind": "documents", "tokens": 1499, "batch": 16, "per_item": True},
}


def with_mask(case: Case, kind: str, density: float, per_head: bool) -> Case:
    """Each query attends itself."""
    cells = -(-case.tokens // case.block)
    count = max(1, round(density * cells))
    items = case.mask_batch
    if kind == "window":
        reach = count if case.causal else count // 2
        return replace(case, rule=lambda _, item, i, j: (abs(i - j) <= reach * (items + item) // items) | (j < 1))
    if kind == "dilated":
        return replace(case, rule=lambda _, item, i, j: (abs(i - j) <= 3 * count) & ((i - j) % 6 == 0))
    if kind == "documents":
        ids = document_ids(cells, max(1, count // 4))
        return replace(
            case,
            rule=lambda drawn, item, i, j: drawn[item, i] == drawn[item, j],
            draw=lambda rng: np.stack([ids(rng) for _ in range(items)]),
        )
    heads = case.heads if per_head and items * case.heads * cells**2 <= MOST_CELLS // 8 else 1
    draw = uniform(items * heads, cells, density) if kind == "random" else selected(items * heads, cells, count)
    return replace(case, rule=table, draw=lambda rng: draw(rng) | np.eye(cells, dtype=bool), mask_heads=heads)


def drawn_between(rng: np.random.Generator, least: float, most: float) -> float:
    """Each order of magnitude is as likely."""
    return float(np.exp(rng.uniform(np.log(least), np.log(most))))


def draw_case(name: str, seed: int) -> Case:
    rng = np.random.default_rng([seed, zlib.crc32(name.encode())])

    def pick(axis: str, *choices: Any) -> Any:
        return AXES[name].get(axis, choices[rng.integers(len(choices))])

    between = partial(drawn_between, rng)
    tokens = round(between(1500, 12000))
    tokens = pick("tokens", tokens, tokens // 128 * 128)
    block = pick("block", *(side for side in (16, 32, 64, 128) if 4 <= tokens / side <= MOST_CELLS**0.5))
    dtype = pick("dtype", "bfloat16")
    most_pairs = MOST_PAIRS_IN_FLOAT32 if dtype == "float32" else MOST_PAIRS
    density = pick("density", min(between(0.02, 0.4) * max(1, 1024 / tokens) ** 0.3, most_pairs / tokens**2 / 2))
    sequences = min(between(2**16, 2**20) / tokens, most_pairs / density / tokens**2)
    heads = pick("heads", *(count for count in (8, 12, 16, 32) if count <= sequences), min(round(sequences + 0.5), 4))
    batch = pick("batch", max(1, round(sequences / heads)))
    group = pick("group", *(size for size in (1, 1, 4) if heads % size == 0))
    case = Case(name, tokens, block, batch, heads, pick("head_dim", 64, 128), table, group=group, dtype=dtype)
    case = replace(case, causal=pick("causal", False, True), mask_batch=batch if pick("per_item", False) else 1)
    return with_mask(case, pick("kind", *KINDS), density, pick("per_head", False, True))


def all_pairs(case: Case) -> int:
    """Live or not, over the batch and the heads."""
    return case.batch * case.heads * case.tokens**2


def compile_case(case: Case, seed: int) -> tuple[torch.Tensor, ziggs.Schedule]:
    """The cells, with one axis for all their planes, and their untuned schedule."""
    cells = torch.tensor(case.mask(seed))
    planes = cells.unflatten(0, (case.mask_batch, case.mask_heads))
    return cells, ziggs.compile(planes, block=case.block, tokens=case.tokens, causal=case.causal)
