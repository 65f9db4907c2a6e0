"""Takes a mask in the forms that Python programs hold it in."""

import os
import re
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import torch
from torch.nn.attention.flex_attention import BlockMask

from ._arrays import as_tensor
from ._flex import from_block_mask
from ._native import InputError, native
from ._schedule import Schedule, to_json

# The library's advice names the programs' options.
_KEYWORDS = (
    (r" --no-causal\b", " causal=False"),
    (r" --causal\b", " causal=True"),
    (r" --query-offset ", " query_offset="),
    (r" --values (keep|additive)\b", r' values="\1"'),
    (r"(^| )--(block|tokens|invert|key|values)\b", r"\1\2="),
)


def compile(
    mask: Any,
    *,
    block: int | None = None,
    tokens: int | tuple[int, int] | None = None,
    causal: bool | None = None,
    query_offset: int | None = None,
    invert: bool | None = None,
    values: Literal["keep", "additive"] | None = None,
    key: str | None = None,
    batch: int | None = None,
    heads: int | None = None,
) -> Schedule:
    """Reads a mask. Each operation then takes its orders from the table or the heuristic when it first runs.

    `mask` is a dense or sparse tensor, an array, a SciPy matrix, a BlockMask, a pattern as a dict, or the path of a
    mask or pattern file. The options are those of `ziggs-sched compile`.
    """
    options = {
        "block": block,
        "tokens": tokens,
        "causal": causal,
        "query_offset": query_offset,
        "invert": invert,
        "values": values,
        "key": key,
        "batch": batch,
        "heads": heads,
    }
    try:
        return Schedule(
            from_block_mask(mask, **options) if isinstance(mask, BlockMask) else _read(mask, to_json(options))
        )
    except InputError as error:
        message = str(error)
        for option, keyword in _KEYWORDS:
            message = re.sub(option, keyword, message)
        raise InputError(message) from None


def _read(mask: Any, options: str) -> Any:
    if isinstance(mask, str | os.PathLike):
        return native.from_file(os.fsencode(mask), options)
    if hasattr(mask, "tocoo"):
        entries = mask.tocoo()
        return _read_entries(
            entries.shape, getattr(entries, "coords", (entries.row, entries.col)), entries.data, options
        )
    if isinstance(mask, Mapping):
        return native.from_description(to_json(dict(mask)), options)
    if isinstance(mask, list | tuple):
        mask = np.asarray(mask)
    if not hasattr(mask, "__dlpack__"):
        raise TypeError(
            f"mask is a {type(mask).__name__}, but it must be a tensor, an array, a sparse matrix, a BlockMask, "
            "a pattern or a path."
        )
    tensor = as_tensor(_unbroadcast(mask, mask.strides) if isinstance(mask, np.ndarray) else mask).detach()
    if tensor.is_complex():
        tensor = tensor.abs()
    if tensor.layout != torch.strided:
        entries = tensor.cpu().to_sparse_coo().coalesce()
        if entries.dense_dim() == 0:
            return _read_entries(entries.shape, entries.indices().numpy(), entries.values().double().numpy(), options)
        tensor = entries.to_dense()
    return native.from_dense(_unbroadcast(tensor, tensor.stride()).cpu().resolve_neg().contiguous(), options)


def _unbroadcast(mask: Any, strides: tuple[int, ...]) -> Any:
    """Keeps one item or head of those that are views of the same memory."""
    return mask[(*(slice(None if stride else 1) for stride in strides[:-2]), ...)]


def _read_entries(shape: Any, coordinates: Any, values: Any, options: str) -> Any:
    if len(shape) < 2:
        raise InputError(f"mask has the shape {list(shape)}, but it must have 2 to 4 axes.")
    rows = np.ravel_multi_index(tuple(coordinates[:-1]), shape[:-1])
    numbers = np.abs(values) if np.iscomplexobj(values) else values
    columns = coordinates[-1]
    arrays = np.array(rows, np.int64), np.array(columns, np.int64), np.array(numbers, np.float64)
    return native.from_sparse(list(shape), *map(torch.from_numpy, arrays), options)
