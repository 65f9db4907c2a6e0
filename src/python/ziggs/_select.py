"""Row-wise top-k, the selection of blocks from queries and keys, and its audit."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypedDict

import torch
from torch import Tensor
from typing_extensions import Unpack

from ._arrays import as_tensor, takes_arrays
from ._native import InputError, check_options, define, is_plain, native, needs_grad


class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


def _allocate_topk(
    scores: Tensor, k: int, lengths: Tensor | None, sorted: bool, index_dtype: torch.dtype, steps: int | None = None
) -> tuple[Tensor, Tensor]:
    shape = *scores.shape[:-1], k
    return scores.new_empty(shape), scores.new_empty(shape, dtype=index_dtype)


def _run_topk(
    scores: Tensor, k: int, lengths: Tensor | None, sorted: bool, index_dtype: torch.dtype, steps: int | None = None
) -> tuple[Tensor, Tensor]:
    values, indices = _allocate_topk(scores, k, lengths, sorted, index_dtype, steps)
    rows = scores.shape[:-1].numel()
    lengths = None if lengths is None else lengths.long().contiguous().view(rows)
    four_axes = scores[None, None, None].flatten(0, -4)
    native.topk(four_axes, k, lengths, sorted, steps, values.view(rows, k), indices.view(rows, k))
    return values, indices


_topk = define(
    "topk(Tensor scores, SymInt k, Tensor? lengths, bool sorted, ScalarType index_dtype, SymInt? steps=None) "
    "-> (Tensor, Tensor)",
    _allocate_topk,
    _run_topk,
)


class _TopK(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, *options: Any) -> Any:
        values, indices = _topk(scores, *options)
        ctx.save_for_backward(indices)
        ctx.columns = scores.size(-1)
        return values, indices

    @staticmethod
    def backward(ctx: Any, grad: Tensor, unused: Tensor) -> tuple[Tensor | None, ...]:
        # A spare first column takes the gradients of the filling, whose index is -1.
        spread = grad.new_zeros(*grad.shape[:-1], ctx.columns + 1).scatter(-1, ctx.saved_tensors[0].long() + 1, grad)
        return spread[..., 1:], *(None,) * 5


def _row_lengths(lengths: Tensor | Sequence[int], scores: Tensor) -> Tensor:
    lengths = torch.as_tensor(lengths, device=scores.device)
    if lengths.is_floating_point() or lengths.is_complex() or lengths.dtype == torch.bool:
        raise InputError(f"lengths is {lengths.dtype}, but it must hold integers.")
    rows = scores.shape[:-1]
    # Fewer axes are refused, since lengths of [batch] would silently line up with the heads of [batch, heads] rows.
    if lengths.dim() != len(rows) or any(own not in (1, size) for own, size in zip(lengths.shape, rows, strict=True)):
        raise InputError(f"lengths has the shape {list(lengths.shape)}, but it must be {list(rows)}, or 1 on any axis.")
    return lengths.expand(rows)


@takes_arrays
def topk(
    scores: Tensor,
    k: int,
    *,
    lengths: Tensor | Sequence[int] | None = None,
    sorted: bool = True,
    index_dtype: torch.dtype = torch.int64,
    steps: int | None = None,
) -> TopK:
    """The k highest scores along the last axis: best first if `sorted`, and otherwise in the order of their indices.

    NaN ranks highest, and the lowest index wins a tie. A row ends at its entry of `lengths`, and one that is shorter
    than k is filled up with the index -1 and the dtype's lowest value.

    `steps` makes it approximate: the search halves the range between the two powers of two around the k-th score only
    so many times, and the scores left in it tie. Rows of over 16,384 columns stay exact.
    """
    if scores.dim() == 0 or not 0 <= k <= scores.size(-1):
        raise InputError(f"k is {k}, but it must be from 0 to the last axis of scores, which is {list(scores.shape)}.")
    if index_dtype not in (torch.int32, torch.int64):
        raise InputError(f"index_dtype is {index_dtype}, but it must be torch.int32 or torch.int64.")
    if isinstance(steps, bool | float):
        raise TypeError(f"steps is {steps}, but it must be an integer or None.")
    lengths = None if lengths is None else _row_lengths(lengths, scores)
    if is_plain(scores, lengths) and type(k) is int and not needs_grad(scores):
        return TopK(*_run_topk(scores.detach(), k, lengths, bool(sorted), index_dtype, steps))
    return TopK(*_TopK.apply(scores, k, lengths, sorted, index_dtype, steps))


class SelectionOptions(TypedDict, total=False):
    block: int
    """The side of a block, in tokens."""
    score: Literal["mean", "min_max"]
    """What stands for a block of keys: its mean, or its minimum and maximum in each dim."""
    top_k: int | None
    """The most blocks that a block of queries keeps, forced ones included."""
    mass: float | None
    """Keep blocks until they hold this share of the softmax of the scores."""
    sink_blocks: int
    """Forces the first blocks."""
    local_blocks: int
    """1 forces the blocks at the queries' own positions, and each further one the next block on either side."""
    causal: bool
    query_offset: int | None
    """The key position of the first query. Causal and local blocks need it if the lengths differ."""
    share_heads: bool
    """One selection for all query heads of a key/value head."""
    shortlist: int | None
    """Scores in 8 bits first, and ranks only this many blocks in full precision."""
    scale: float | None
    """One over the root of the head dim by default."""
    look_ahead: bool
    """Scores a causal block row by its own queries. That suits a prompt, but leaks the future into training."""


# In the order of the native functions' options.
_DEFAULTS: SelectionOptions = {
    "block": 64,
    "score": "mean",
    "top_k": None,
    "mass": None,
    "sink_blocks": 1,
    "local_blocks": 1,
    "causal": False,
    "query_offset": None,
    "share_heads": False,
    "shortlist": None,
    "scale": None,
    "look_ahead": False,
}


def _in_order(options: SelectionOptions) -> tuple[Any, ...]:
    check_options(options, _DEFAULTS)
    for name, value in options.items():
        if isinstance(value, float) and name not in ("mass", "scale"):
            raise TypeError(f"{name} is {value}, but only mass and scale may be floats.")
    return tuple({**_DEFAULTS, **options}.values())


def _new_blocks(q: Tensor, k: Tensor, options: tuple[Any, ...]) -> Tensor:
    return q.new_empty(tuple(native.blocks_shape(q, k, options)), dtype=torch.bool)


def _trace_select(q: Tensor, k: Tensor, block: int, *options: Any) -> Tensor:
    return q.new_empty(*q.shape[:2], *((x.size(2) + block - 1) // block for x in (q, k)), dtype=torch.bool)


def _run_select(q: Tensor, k: Tensor, *options: Any) -> Tensor:
    kept = _new_blocks(q, k, options)
    native.select_blocks(q, k, options, kept)
    return kept


_select_blocks = define(
    "select_blocks(Tensor q, Tensor k, SymInt block, str score, SymInt? top_k, float? mass, SymInt sink_blocks, "
    "SymInt local_blocks, bool causal, SymInt? query_offset, bool share_heads, SymInt? shortlist, float? scale, "
    "bool look_ahead) -> Tensor",
    _trace_select,
    _run_select,
)


@takes_arrays
def select_blocks(q: Tensor, k: Tensor, **options: Unpack[SelectionOptions]) -> Tensor:
    """The blocks to keep, as booleans of [batch, heads, query blocks, key blocks], which `compile` takes as a mask.

    Give `top_k`, `mass` or both.
    """
    kept: Tensor = _select_blocks(q.detach(), k.detach(), *_in_order(options))
    return kept


class Stability(NamedTuple):
    same_rows: float
    """The share of block rows that keep the same blocks, among those that have a choice."""
    overlap: float
    """The blocks that both precisions keep, over those that either keeps. Forced blocks are left out."""


@dataclass(frozen=True, eq=False)
class Audit:
    """A query's mass is the share of its dense attention weights that lies in kept blocks."""

    visible_blocks: int
    kept_blocks: int
    mean_mass: float
    worst_mass: float
    worst_query: tuple[int, ...]
    """Its batch item, head and query."""
    max_error: float
    """The largest difference from an element of dense attention's output."""
    relative_error: float
    """The norm of all differences, over the norm of dense attention's output."""
    bf16: Stability
    int8: Stability
    mass: Tensor = field(repr=False)
    """[batch, heads, queries]"""
    dropped: Tensor | None = field(repr=False)
    """The blocks that dense attention reads and the selection does not, in the shape of a selection."""


def audit(q: Tensor, k: Tensor, v: Tensor, *, with_dropped: bool = True, **options: Unpack[SelectionOptions]) -> Audit:
    """What `select_blocks` with these options costs against dense attention.

    The CPU attends in float64. A GPU uses its own kernels, in the tensors' dtype, and needs a block that is a multiple
    of 16. The call waits for it.
    """
    q, k, v = (as_tensor(x).detach() for x in (q, k, v))
    ordered = _in_order(options)
    dropped = _new_blocks(q, k, ordered) if with_dropped else None
    mass = q.new_empty(q.shape[:-1], dtype=torch.float32)
    visible, kept, mean, worst, query, largest, relative, bf16, int8 = native.audit(q, k, v, ordered, dropped, mass)
    return Audit(
        visible, kept, mean, worst, tuple(query), largest, relative, Stability(*bf16), Stability(*int8), mass, dropped
    )
