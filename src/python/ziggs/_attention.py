"""Fused attention, with its gradients."""

from collections.abc import Sequence
from typing import Any, Literal, TypedDict, overload

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from typing_extensions import Unpack

from ._arrays import as_int32, autocast, takes_arrays
from ._dynamic import DynamicMask
from ._native import InputError, check_options, define, is_plain, native, needs_grad
from ._schedule import Schedule, handle_of

# What the operators take after q, k and v, in the order of the native function's arguments.
_OPTIONS = (
    "Tensor? sink_logits=None, Tensor? query_ranges=None, Tensor? key_ranges=None, Tensor? alibi_slopes=None, "
    "Tensor? seed=None, float? scale=None, SymInt? query_offset=None, bool crop=False, bool strict=False, "
    "float soft_cap=0., float dropout=0., int dynamic=0"
)
_DEFAULTS = (None,) * 7 + (False, False, 0.0, 0.0, 0)
_TENSOR_OPTIONS = 5
# The dispatcher converts other types of number, such as a tensor with no axes.
_PLAIN_NUMBERS = frozenset((type(None), bool, int, float))
_NO_GRADIENTS = (None,) * 6


class Options(TypedDict, total=False):
    scale: float | None
    """One over the root of the head dim by default."""
    crop: bool
    """Use the top-left corner of a larger mask."""
    query_offset: int | None
    """The key position of the first query. On a square mask it picks the rows."""
    query_ranges: Tensor | Sequence[Sequence[int]] | None
    """[batch, 2]: where each item's queries begin and end. The others are padding, and give 0."""
    key_ranges: Tensor | Sequence[Sequence[int]] | None
    """The same for the keys. Padding is never attended."""
    soft_cap: float | None
    """A scaled score s becomes soft_cap * tanh(s / soft_cap)."""
    alibi_slopes: Tensor | Sequence[float] | None
    """[heads]. A score loses its head's slope times the distance between its tokens."""
    sink_logits: Tensor | None
    """[heads]. One more score in each softmax, whose value is 0. It gets a gradient."""
    dropout: float
    seed: Tensor | int | None
    """Dropout's seed. By default PyTorch's generator draws one."""
    strict: bool
    """Refuse a problem that the schedule has no program for."""


def _output(q: Tensor, v: Tensor) -> Tensor:
    shape, value_shape = q.shape, v.shape
    # The output takes q's layout, so that a sequence-first model's transposes stay free.
    same_dim = shape == value_shape or shape[-1:] == value_shape[-1:]
    return torch.empty_like(q) if same_dim else q.new_empty(shape[:-1] + value_shape[-1:])


def _allocate(schedule: Tensor, q: Tensor, k: Tensor, v: Tensor, with_lse: bool = False, *options: Any) -> list[Tensor]:
    out = _output(q, v)
    return [out, q.new_empty(tuple(q.shape)[:-1], dtype=torch.float32)] if with_lse else [out]


def _run(schedule: Tensor, q: Tensor, k: Tensor, v: Tensor, with_lse: bool = False, *options: Any) -> list[Tensor]:
    results = _allocate(schedule, q, k, v, with_lse)
    lse = results[1] if with_lse else None
    native.attention(schedule, q, k, v, results[0], lse, *options, *_DEFAULTS[len(options) :], *_NO_GRADIENTS)
    return results


def _allocate_gradients(
    schedule: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    lse: Tensor,
    grad_out: Tensor,
    grad_lse: Tensor | None,
    sinks: Tensor | None = None,
    *options: Any,
) -> list[Tensor]:
    results = [torch.empty_like(q), torch.empty_like(k), torch.empty_like(v)]
    return results if sinks is None else [*results, torch.zeros_like(sinks)]


def _run_backward(*arguments: Any) -> list[Tensor]:
    results = _allocate_gradients(*arguments)
    forward, (grad_out, grad_lse), options = arguments[:6], arguments[6:8], arguments[8:]
    gradients = grad_out, None if grad_lse is None else grad_lse.contiguous(), *results
    native.attention(*forward, *options, *_DEFAULTS[len(options) :], *gradients, *_NO_GRADIENTS[len(gradients) :])
    return results


_TENSORS = "Tensor schedule, Tensor q, Tensor k, Tensor v"
_forward = define(f"attention({_TENSORS}, bool with_lse=False, {_OPTIONS}) -> Tensor[]", _allocate, _run)
_backward = define(
    f"attention_backward({_TENSORS}, Tensor out, Tensor lse, Tensor grad_out, Tensor? grad_lse, {_OPTIONS})"
    " -> Tensor[]",
    _allocate_gradients,
    _run_backward,
)


def _gradients(ctx: Any, grad_out: Tensor | None, grad_lse: Tensor | None = None) -> tuple[Tensor | None, ...]:
    schedule, q, k, v, out, lse, *arrays = saved = ctx.saved_tensors
    upstream = torch.zeros_like(out) if grad_out is None else grad_out
    # Autograd may stand for zeros by a tensor with no memory, which the dispatcher fills in.
    plain = ctx.plain and is_plain(*saved, upstream, grad_lse)
    plain = plain and not upstream._is_zerotensor() and (grad_lse is None or not grad_lse._is_zerotensor())
    run = _run_backward if plain else _backward
    gradients = run(schedule, q, k, v, out, lse, upstream, grad_lse, *arrays, *ctx.numbers)
    return None, None, None, *gradients, *(None,) * (3 + len(arrays) + len(ctx.numbers) - len(gradients))


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, plain: bool, return_lse: bool, schedule: Tensor, q: Tensor, k: Tensor, v: Tensor, *options: Any
    ) -> Tensor | tuple[Tensor, Tensor]:
        out, lse = (_run if plain else _forward)(schedule, q, k, v, True, *options)
        ctx.save_for_backward(schedule, q, k, v, out, lse, *options[:_TENSOR_OPTIONS])
        ctx.plain, ctx.numbers = plain, options[_TENSOR_OPTIONS:]
        if plain:  # The compiler cannot trace this.
            ctx.set_materialize_grads(False)
        return (out, lse) if return_lse else out

    @staticmethod
    def backward(ctx: Any, *upstream: Any) -> Any:
        # The guard against second derivatives costs microseconds, and has work only under `create_graph`.
        return (once_differentiable(_gradients) if torch.is_grad_enabled() else _gradients)(ctx, *upstream)


# Function.apply is a wrapper around this that serves only functorch.
_apply_plainly: Any = super(torch.autograd.Function, _Attention).apply


def _side_array(name: str, values: Any, q: Tensor, dtype: torch.dtype) -> Tensor | None:
    if values is None:
        return None
    tensor = values if isinstance(values, Tensor) else torch.tensor(values, device=q.device)
    if tensor.dtype == torch.bool or (tensor.is_floating_point() and not dtype.is_floating_point):
        raise InputError(f"{name} is {tensor.dtype}, but it must be {dtype}.")
    return (as_int32(tensor) if dtype == torch.int32 else tensor.to(dtype)).contiguous()


def _ordered_options(
    q: Tensor,
    dynamic: int,
    *,
    strict: bool = False,
    scale: float | None = None,
    crop: bool = False,
    query_offset: int | None = None,
    query_ranges: Any = None,
    key_ranges: Any = None,
    soft_cap: float | None = None,
    alibi_slopes: Any = None,
    sink_logits: Any = None,
    dropout: float = 0.0,
    seed: Any = None,
    **unknown: Any,
) -> tuple[Any, ...]:
    if unknown:
        check_options(unknown, Options.__annotations__)
    if isinstance(alibi_slopes, Tensor) and alibi_slopes.requires_grad and torch.is_grad_enabled():
        raise InputError("alibi_slopes requires a gradient, but it gets none. Detach it.")
    if dropout > 0 and seed is None:
        seed = torch.randint(2**62, (), device=q.device)
    elif isinstance(seed, int) and seed >= 2**63:  # PyTorch's own seeds are unsigned.
        seed -= 2**64
    return (
        _side_array("sink_logits", sink_logits, q, torch.float32),
        _side_array("query_ranges", query_ranges, q, torch.int32),
        _side_array("key_ranges", key_ranges, q, torch.int32),
        _side_array("alibi_slopes", alibi_slopes, q, torch.float32),
        _side_array("seed", seed, q, torch.int64),
        scale,
        query_offset,
        crop,
        strict,
        soft_cap or 0.0,
        dropout,
        dynamic,
    )


@overload
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    schedule: Schedule | DynamicMask,
    *,
    return_lse: Literal[False] = ...,
    **options: Unpack[Options],
) -> Tensor: ...
@overload
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    schedule: Schedule | DynamicMask,
    *,
    return_lse: Literal[True],
    **options: Unpack[Options],
) -> tuple[Tensor, Tensor]: ...
@takes_arrays
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    schedule: Schedule | DynamicMask,
    *,
    return_lse: bool = False,
    **options: Unpack[Options],
) -> Any:
    """Attention under a schedule's or a dynamic mask. Tensors are [batch, heads, tokens, dim], with any strides.

    k and v may have fewer heads than q. With `return_lse`, each query's natural log-sum-exp comes too, in float32.
    """
    handle, dynamic = (
        (schedule.tensor, schedule.code) if isinstance(schedule, DynamicMask) else (handle_of(schedule), 0)
    )
    q, k, v = autocast(q, k, v)
    plain, sinks = is_plain(q, k, v, handle if dynamic else None), None
    scale = options.get("scale")
    if plain and not (return_lse or dynamic) and len(options) == (type(scale) is float) and not needs_grad(q, k, v):
        native.plain_attention(handle, q, k, v, out := _output(q, v), scale)
        return out
    ordered = _ordered_options(q, dynamic, **options) if options or dynamic else ()
    if ordered:
        arrays, numbers = ordered[:_TENSOR_OPTIONS], ordered[_TENSOR_OPTIONS:]
        plain, sinks = plain and is_plain(*arrays) and _PLAIN_NUMBERS.issuperset(map(type, numbers)), arrays[0]
    if needs_grad(q, k, v, sinks):
        return (_apply_plainly if plain else _Attention.apply)(plain, return_lse, handle, q, k, v, *ordered)
    results = (_run if plain else _forward)(handle, q, k, v, return_lse, *ordered)
    return (results[0], results[1]) if return_lse else results[0]
