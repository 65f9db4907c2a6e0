"""The model that transformer.py times, and its masks in the forms that Ziggs and FlexAttention take."""

import json
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
import ziggs
from cases import Case, table
from torch import Tensor

LAYERS, WIDTH, HEADS = 12, 768, 12
PATTERNS = Path(__file__).parents[2] / "patterns"
MASKS = {"longformer": "full", "bigbird": "full", "phi3-small": "causal"}  # With the dense attention that it replaces.

Attend = Callable[[Tensor, Tensor, Tensor], Tensor]
Weights = dict[str, tuple[Tensor, Tensor]]


def pattern_of(mask: str) -> dict[str, Any]:
    return dict(json.loads((PATTERNS / f"{mask}.json").read_text()))


@cache
def schedule_of(mask: str, tokens: int) -> ziggs.Schedule:
    return ziggs.compile(pattern_of(mask) | {"tokens": tokens, "heads": HEADS, "kv_heads": HEADS})


def live_blocks(mask: str, tokens: int) -> np.ndarray:
    starts, columns = (each.numpy() for each in schedule_of(mask, tokens).block_layout())
    live = np.zeros((len(starts) - 1, (len(starts) - 1) // HEADS), bool)
    live[np.repeat(np.arange(len(live)), np.diff(starts)), columns] = True
    return live.reshape(HEADS, -1, live.shape[1])


def case_of(mask: str, batch: int, tokens: int) -> Case:
    """The pattern as a rule, which Flex evaluates faster than a table. BigBird's random blocks need the table."""
    pattern = pattern_of(mask)
    case = partial(Case, mask, tokens, pattern.get("block", 1), batch, HEADS, WIDTH // HEADS)
    if mask == "longformer":
        reach, first = pattern["window"] // 2, pattern["global_tokens"]
        return case(lambda _, h, i, j: (abs(i - j) <= reach) | (i < first) | (j < first))
    if mask == "bigbird":
        return case(table, lambda _: live_blocks(mask, tokens), mask_heads=HEADS)
    local, stride = pattern["local_blocks"], pattern["vertical_stride"]
    return case(lambda _, h, i, j: (i - j < local) | ((j + h + 1) % stride == 0), mask_heads=HEADS, causal=True)


def cells_of(case: Case, seed: int) -> Tensor:
    """Filled in bands, since a token mask's temporaries would take tens of gigabytes."""
    drawn = None if case.draw is None else torch.from_numpy(case.drawn(seed)).cuda()
    heads, index = (torch.arange(n, dtype=torch.int32).cuda() for n in (case.mask_heads, case.tokens // case.block))
    cells = index.new_empty(len(heads), len(index), len(index), dtype=torch.bool)
    for band, rows in zip(cells.split(1024, 1), index.split(1024), strict=True):
        band.copy_(case.rule(drawn, heads[:, None, None], rows[:, None], index))
    return cells


@cache
def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compile(function, dynamic=False, fullgraph=True)


def over_heads(attend: Attend, *inputs: Tensor) -> Tensor:
    return attend(*(x.unflatten(2, (HEADS, -1)).transpose(1, 2) for x in inputs)).transpose(1, 2).flatten(2)


def before_attention(x: Tensor, update: Tensor, weights: Weights) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """It takes the last layer's update unadded, so that the sum fuses with the norm."""
    x = x + update
    normed = F.layer_norm(x, (WIDTH,), *weights["attention norm"])
    return x, F.linear(normed, *weights["q"]), F.linear(normed, *weights["k"]), F.linear(normed, *weights["v"])


def after_attention(x: Tensor, attended: Tensor, weights: Weights) -> tuple[Tensor, Tensor]:
    x = x + F.linear(attended, *weights["out"])
    normed = F.layer_norm(x, (WIDTH,), *weights["feed-forward norm"])
    return x, F.linear(F.gelu(F.linear(normed, *weights["up"])), *weights["down"])


def transformer(layers: list[Weights], attend: Attend, x: Tensor, update: Tensor) -> Tensor:
    """The inputs stand for the embeddings of the tokens and of their positions."""
    for weights in layers:
        x, *inputs = compiled(before_attention)(x, update, weights)
        x, update = compiled(after_attention)(x, over_heads(attend, *inputs), weights)
    return F.layer_norm(x + update, (WIDTH,))


def make_layer(training: bool) -> Weights:
    linear = {name: torch.nn.Linear(WIDTH, WIDTH, device="cuda") for name in ("q", "k", "v", "out")}
    linear |= {
        "up": torch.nn.Linear(WIDTH, 4 * WIDTH, device="cuda"),
        "down": torch.nn.Linear(4 * WIDTH, WIDTH, device="cuda"),
    }
    norms = {name: torch.nn.LayerNorm(WIDTH, device="cuda") for name in ("attention norm", "feed-forward norm")}
    modules = {name: module.bfloat16().requires_grad_(training) for name, module in (linear | norms).items()}
    return {name: (module.weight, module.bias) for name, module in modules.items()}


def weights_of(layers: list[Weights]) -> list[Tensor]:
    return [tensor for layer in layers for pair in layer.values() for tensor in pair]
