"""Reads FlexAttention's BlockMask, exactly to the token."""

from typing import Any

import torch
from torch.nn.attention.flex_attention import BlockMask, create_mask
from torch.overrides import TorchFunctionMode

from ._native import InputError, native
from ._schedule import to_json

_PARTIAL, _FULL = 1, 2
_CHUNK_PAIRS = 1 << 22


def _listed(counts: torch.Tensor, indices: torch.Tensor, rows: int, columns: int) -> torch.Tensor:
    """[batch, heads, rows, columns] booleans for one of a BlockMask's lists."""
    if indices.size(-2) != rows or indices.dim() > 4:
        raise InputError(
            f"the BlockMask's lists have the shape {list(indices.shape)}, but it has {rows} rows of blocks."
        )
    counted = torch.arange(indices.size(-1), device=indices.device) < counts[..., None]
    if bool((counted & ((indices < 0) | (indices >= columns))).any()):
        raise InputError(f"the BlockMask lists a block outside its {columns} columns of blocks.")
    listed = indices.new_zeros((*indices.shape[:-1], columns + 1), dtype=torch.bool)
    listed.scatter_(-1, torch.where(counted, indices, columns).long(), True)
    return listed[(None,) * (4 - listed.dim())][..., :columns]


class _UseWatch(TorchFunctionMode):
    """Notices whether a tensor's value is used. Asking it for its device, or for a new tensor, is no use."""

    def __init__(self, watched: torch.Tensor) -> None:
        super().__init__()
        self.watched, self.used = watched, False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name != "__get__" and not name.startswith("new_") and not name.endswith("_like"):
            for given in *args, *(kwargs or {}).values():
                self.used |= any(
                    part is self.watched for part in (given if isinstance(given, tuple | list) else [given])
                )
        return func(*args, **kwargs or {})


def _reads(mask: BlockMask, axis: int) -> bool:
    indices = mask.kv_indices.new_zeros(4, dtype=torch.int64).unbind()
    with (watch := _UseWatch(indices[axis])):
        mask.mask_mod(*indices)
    return watch.used


def _partial_tiles(mask: BlockMask, places: torch.Tensor) -> torch.Tensor:
    """The token masks of the blocks at these rows of item, head, row and column."""
    (height, width), (queries, keys) = mask.BLOCK_SIZE, mask.seq_lengths
    item, head, row, column = places.unbind(1)

    def live(tile: torch.Tensor, _: torch.Tensor, down: torch.Tensor, across: torch.Tensor) -> torch.Tensor:
        # mask_mod may look its positions up in tables that end with the tokens.
        query = (row[tile] * height + down).clamp(max=queries - 1)
        key = (column[tile] * width + across).clamp(max=keys - 1)
        return mask.mask_mod(item[tile], head[tile], query, key)

    return create_mask(live, len(places), 1, height, width, places.device).to("cpu", torch.bool).contiguous()


def from_block_mask(mask: BlockMask, **options: Any) -> Any:
    for name in "tokens", "invert", "values", "key":
        if options[name] is not None:
            raise InputError(f"{name}= does not apply to a BlockMask.")
    (height, width), (queries, keys) = mask.BLOCK_SIZE, mask.seq_lengths
    grid = -(-queries // height), -(-keys // width)
    kinds = _listed(mask.kv_num_blocks, mask.kv_indices, *grid).to(torch.uint8) * _PARTIAL
    if mask.full_kv_num_blocks is not None and mask.full_kv_indices is not None:
        kinds = torch.where(_listed(mask.full_kv_num_blocks, mask.full_kv_indices, *grid), _FULL, kinds)

    # FlexAttention broadcasts the lists, but gives mask_mod each item's and head's own index.
    has_partial = bool((kinds == _PARTIAL).any())
    for axis, name in enumerate(("batch", "heads")):
        given, own = options[name], kinds.size(axis)
        if given is not None and own not in (1, given):
            raise InputError(f"{name} is {given}, but the BlockMask has {own}.")
        if own == 1 and has_partial and _reads(mask, axis):
            if given is None:
                raise InputError(
                    f"mask_mod uses its {name.rstrip('s')} index, but the BlockMask has no such axis. "
                    f"Pass {name}= with the tensors' size."
                )
            kinds = kinds.repeat_interleave(given, axis)

    chunks = iter((kinds == _PARTIAL).nonzero().split(max(_CHUNK_PAIRS // (height * width), 1)))
    settings = to_json({**options, "tokens": (queries, keys)})
    return native.from_tiles(
        kinds.cpu().contiguous(), height, width, lambda: _partial_tiles(mask, next(chunks)), settings
    )
