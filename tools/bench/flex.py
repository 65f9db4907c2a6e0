"""PyTorch FlexAttention at its best: its defaults, and hand-picked tilings."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, partial
from itertools import product
from typing import Any
from unittest.mock import patch

import torch
from cases import Case
from torch._inductor.choices import InductorChoices
from torch.nn.attention.flex_attention import BlockMask, flex_attention

Attend = Callable[..., torch.Tensor]
Tiling = tuple[tuple[int, int], dict[str, int] | None]  # The sparse block size, and the kernel options.

SHAPES: dict[int, list[tuple[int, int, int]]] = {  # mask block: query tile, key tile, warps
    1: [(128, 64, 4), (64, 64, 4), (64, 32, 4)],
    16: [(64, 64, 4), (64, 16, 4), (16, 16, 1)],
    32: [(64, 64, 4), (64, 32, 4), (32, 32, 2), (32, 32, 1)],
    64: [(128, 64, 8), (64, 64, 4)],
    128: [(128, 128, 8), (128, 64, 8), (64, 64, 4)],
}


def pooled(cells: torch.Tensor, block: int, tile: tuple[int, int], reduce: Any) -> torch.Tensor:
    for axis, size in enumerate(tile, 1):
        if size < block:
            cells = cells.repeat_interleave(block // size, axis)
        else:
            padding = (0, 0) * (2 - axis) + (0, -cells.shape[axis] % (size // block))
            cells = reduce(torch.nn.functional.pad(cells, padding).unflatten(axis, (-1, size // block)), axis + 1)
    return cells


def live_tiles(case: Case, cells: torch.Tensor, tile: tuple[int, int]) -> tuple[torch.Tensor, torch.Tensor]:
    """Those that the mask cuts, and those that are full."""
    rows, columns = (-(-case.tokens // size) for size in tile)
    some, full = (pooled(cells, case.block, tile, reduce)[:, :rows, :columns] for reduce in (torch.any, torch.all))
    if case.causal:
        first_query = torch.arange(0, case.tokens, tile[0], device=cells.device)[:, None]
        first_key = torch.arange(0, case.tokens, tile[1], device=cells.device)
        some = some & (first_key < first_query + tile[0])
        full = full & (first_key + tile[1] - 1 <= first_query)
    return some & ~full, full


def listed(tiles: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Each row's count of tiles, and its columns with those first."""
    order = tiles.contiguous().int().argsort(dim=-1, descending=True, stable=True)
    return tiles.sum(-1).int()[None], order.int()[None]


def block_mask(case: Case, cells: torch.Tensor, tile: tuple[int, int], seed: int) -> BlockMask:
    """It is worked out wherever the cells are, and then moved to the GPU."""
    drawn = None if case.draw is None else torch.from_numpy(case.drawn(seed)).cuda()
    rule, block, causal = case.rule, case.block, case.causal
    heads, per_head, per_item = case.mask_heads, case.mask_heads > 1, case.mask_batch > 1

    def mask_mod(batch: Any, head: Any, query: Any, key: Any) -> Any:
        plane = head if per_head else 0
        keep = rule(drawn, batch * heads + plane if per_item else plane, query // block, key // block)
        return keep & (key <= query) if causal else keep

    cut, full = ([x[0].unflatten(0, (-1, heads)) for x in listed(kind)] for kind in live_tiles(case, cells, tile))
    lengths = case.tokens, case.tokens
    return BlockMask.from_kv_blocks(cut[0], cut[1], full[0], full[1], tile, mask_mod, lengths).to("cuda")


def tunings(case: Case, backward: bool) -> Iterator[tuple[str, Tiling]]:
    """The default comes first."""
    yield "default", ((128, 128), None)
    for (rows, columns, warps), stages in product(SHAPES[case.block], (2, 3)):
        name = f"{rows}x{columns} w{warps} s{stages}"
        options = {"fwd_BLOCK_M": rows, "fwd_BLOCK_N": columns, "fwd_num_warps": warps, "num_stages": stages}
        if not backward:
            yield name, ((rows, columns), options)
            continue
        side = min(rows, columns, 64)
        step = side if rows != columns or side == 16 or rows > 64 else side // 2
        for tiles in dict.fromkeys([(side, side, side, side, side // 16), (step, columns, rows, step, warps)]):
            keys = "bwd_BLOCK_M1", "bwd_BLOCK_N1", "bwd_BLOCK_M2", "bwd_BLOCK_N2", "bwd_num_warps"
            yield f"{name}, backward {tiles}", ((rows, columns), options | dict(zip(keys, tiles, strict=True)))


def small_backward_tiles() -> Any:
    """Inductor drops a call whose tiles its own backward tiling does not divide, before it reads `kernel_options`."""
    own = InductorChoices.get_flex_attention_bwd_configs

    def smallest(*arguments: Any) -> list[Any]:
        return [replace(own(*arguments)[0], block_m1=16, block_n1=16, block_m2=16, block_n2=16)]

    return patch.object(InductorChoices, own.__name__, smallest)


@cache
def compiled_attention() -> Attend:
    torch._dynamo.config.recompile_limit = 64
    return torch.compile(flex_attention, dynamic=False)


def compiled(case: Case, mask: BlockMask, options: dict[str, int] | None, run: Callable[[Attend], object]) -> Attend:
    """It compiles during one `run`."""
    attend = partial(compiled_attention(), block_mask=mask, kernel_options=options, enable_gqa=case.group > 1)
    with small_backward_tiles() if options else nullcontext():
        run(attend)
    return attend


def prepared(case: Case, cells: torch.Tensor, tiling: Tiling, seed: int, run: Callable[[Attend], object]) -> Attend:
    tile, options = tiling
    return compiled(case, block_mask(case, cells, tile, seed), options, run)
