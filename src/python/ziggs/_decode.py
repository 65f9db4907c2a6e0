"""Attention over a paged key/value cache, and the selection of its pages."""

from typing import Any, Literal, TypedDict, overload

import torch
from torch import Tensor
from typing_extensions import Unpack

from ._arrays import takes_arrays
from ._native import InputError, check_options, define, native, needs_grad

# In the order of their bits.
_FAULTS = (
    "query_offsets must start at 0, never fall, and end within q's tokens",
    "its length is negative, or more than its row of page_table holds",
    "selection names a page that it does not have",
    "page_table names a page that the cache does not have",
)


def _as_stored(name: str, pages: Tensor) -> Tensor:
    """The native functions take fp8 as bytes."""
    if not pages.is_floating_point():
        raise InputError(f"{name} is {pages.dtype}, but it must hold floats.")
    return pages.view(torch.uint8) if pages.dtype == torch.float8_e4m3fn else pages


def _allocate_decode(
    q: Tensor, k: Tensor, v: Tensor, page_table: Tensor, *others: Any
) -> tuple[Tensor, Tensor, Tensor]:
    """The last argument says whether the faults are wanted."""
    return (
        q.new_empty((*q.shape[:2], *v.shape[-1:])),
        q.new_empty(q.shape[:2], dtype=torch.float32),
        q.new_empty(page_table.shape[:1] if others[-1] else 0, dtype=torch.int32),
    )


def _run_decode(q: Tensor, k: Tensor, v: Tensor, *others: Any) -> tuple[Tensor, Tensor, Tensor]:
    out, log_sum_exp, faults = _allocate_decode(q, k, v, *others)
    *inputs, check = others
    native.decode(q, _as_stored("k", k), _as_stored("v", v), *inputs, out, log_sum_exp, faults if check else None)
    return out, log_sum_exp, faults


_REQUESTS = "Tensor page_table, Tensor lengths"
_decode = define(
    f"decode(Tensor q, Tensor k, Tensor v, {_REQUESTS}, Tensor? query_offsets, Tensor? selection, Tensor? dense, "
    "float? scale, float key_scale, float value_scale, bool check) -> (Tensor, Tensor, Tensor)",
    _allocate_decode,
    _run_decode,
)


class DecodeOptions(TypedDict, total=False):
    query_offsets: Tensor | None
    """[requests + 1]: where each request's queries start. Without it, the requests share q's tokens equally."""
    selection: Tensor | None
    """[requests, key/value heads, any]: numbers of the request's own pages, or -1. Without it, all pages are read."""
    dense: Tensor | None
    """Booleans of [requests]: which of them ignore the selection."""
    scale: float | None
    """One over the root of the head dim by default."""
    key_scale: float
    value_scale: float
    check: bool
    """Waits for the device, and raises InputError for an index that is out of range."""


# In the order of the operator's arguments.
_DEFAULTS: DecodeOptions = {
    "query_offsets": None,
    "selection": None,
    "dense": None,
    "scale": None,
    "key_scale": 1.0,
    "value_scale": 1.0,
    "check": False,
}


@overload
def decode(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    page_table: Tensor,
    lengths: Tensor,
    *,
    return_lse: Literal[False] = ...,
    **options: Unpack[DecodeOptions],
) -> Tensor: ...
@overload
def decode(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    page_table: Tensor,
    lengths: Tensor,
    *,
    return_lse: Literal[True],
    **options: Unpack[DecodeOptions],
) -> tuple[Tensor, Tensor]: ...
@takes_arrays
def decode(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    page_table: Tensor,
    lengths: Tensor,
    *,
    return_lse: bool = False,
    **options: Unpack[DecodeOptions],
) -> Any:
    """Causal attention of each request's last tokens, whose keys and values are already in the cache.

    q is [tokens, heads, dim], and k and v are [pages, key/value heads, tokens of a page, dim]. An index that is out of
    range is not followed, and the outputs that needed it are NaN.
    """
    if needs_grad(q, k, v):
        raise InputError("decode has no gradient. Call it under torch.no_grad(), or detach q, k and v.")
    check_options(options, _DEFAULTS)
    out, log_sum_exp, faults = _decode(q, k, v, page_table, lengths, *{**_DEFAULTS, **options}.values())
    for request, bits in enumerate(faults.tolist() if options.get("check") else ()):
        if bits:
            causes = (cause for bit, cause in enumerate(_FAULTS) if bits >> bit & 1)
            raise InputError(f"request {request}: {', and '.join(causes)}.")
    return (out, log_sum_exp) if return_lse else out


_summarise_pages = define(
    f"summarise_pages(Tensor(a!) summaries, Tensor k, {_REQUESTS}, SymInt? new_tokens) -> ()",
    lambda *arguments: None,
    lambda summaries, k, *others: native.summarise_pages(summaries, _as_stored("k", k), *others),
)


def summarise_pages(
    summaries: Tensor, k: Tensor, page_table: Tensor, lengths: Tensor, *, new_tokens: int | None = None
) -> None:
    """Writes the summaries of the requests' full pages, or only of those that their last `new_tokens` filled up.

    `summaries` is [pages, key/value heads, parts, dim]. One part is the mean key, and two are the maximum and minimum.
    """
    _summarise_pages(summaries, k.detach(), page_table, lengths, new_tokens)


def _allocate_selection(
    q: Tensor, summaries: Tensor, page_table: Tensor, lengths: Tensor, query_offsets: Tensor | None, *options: Any
) -> Tensor:
    page, top_k, _, sink_pages, local_pages, _ = options
    run = q.size(0) if query_offsets is not None else q.size(0) // max(page_table.size(0), 1)
    forced = sink_pages + local_pages + (run + page - 2) // max(page, 1)
    width = torch.sym_max(torch.sym_max(top_k, forced), 0)
    return q.new_empty((page_table.size(0), *summaries.shape[1:2], width), dtype=torch.int32)


def _run_selection(*arguments: Any) -> Tensor:
    selection = _allocate_selection(*arguments)
    native.select_pages(*arguments, selection)
    return selection


_select_pages = define(
    f"select_pages(Tensor q, Tensor summaries, {_REQUESTS}, Tensor? query_offsets, SymInt page, SymInt top_k, "
    "float? mass, SymInt sink_pages, SymInt local_pages, float? scale) -> Tensor",
    _allocate_selection,
    _run_selection,
)


@takes_arrays
def select_pages(
    q: Tensor,
    summaries: Tensor,
    page_table: Tensor,
    lengths: Tensor,
    *,
    page: int,
    top_k: int,
    query_offsets: Tensor | None = None,
    mass: float | None = None,
    sink_pages: int = 1,
    local_pages: int = 1,
    scale: float | None = None,
) -> Tensor:
    """The pages that `decode` should read, as int32 of [requests, key/value heads, top_k], filled up with -1.

    It is wider if a request's queries could force more than `top_k` pages. `page` is the number of tokens in one.
    """
    selection: Tensor = _select_pages(
        q.detach(), summaries, page_table, lengths, query_offsets, page, top_k, mass, sink_pages, local_pages, scale
    )
    return selection
