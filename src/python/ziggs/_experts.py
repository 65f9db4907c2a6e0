"""The dropless mixture-of-experts feed-forward."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ._arrays import autocast, takes_arrays
from ._native import InputError, define, native, needs_grad


def _allocate(x: Tensor, *others: Any) -> Tensor:
    return x.new_empty(x.shape)


def _run(*inputs: Any) -> Tensor:
    out = _allocate(*inputs)
    native.experts(*inputs, None, out, None)
    return out


def _allocate_for_training(x: Tensor, indices: Tensor, weights: Tensor, up: Tensor, *others: Any) -> list[Tensor]:
    """The output, and the projections that the backward pass reads."""
    return [_allocate(x), x.new_empty(1 if others[-1] is None else 2, indices.numel(), *up.shape[1:2])]


def _run_for_training(*inputs: Any) -> list[Tensor]:
    out, projections = _allocate_for_training(*inputs)
    native.experts(*inputs, projections, out, None)
    return [out, projections]


def _allocate_gradients(grad: Tensor, kept: Tensor, x: Tensor, indices: Tensor, *weights: Any) -> list[Tensor]:
    return [each.new_empty(each.shape) for each in (x, *weights) if each is not None]


def _run_backward(grad: Tensor, projections: Tensor, *inputs: Any) -> list[Tensor]:
    gradients = _allocate_gradients(grad, projections, *inputs)
    if not grad.is_contiguous() or grad.data_ptr() % 16 != 0:
        grad = grad.clone(memory_format=torch.contiguous_format)
    native.experts(*inputs, projections, grad, gradients)
    return gradients


_INPUTS = "Tensor x, Tensor indices, Tensor routing_weights, Tensor up, Tensor down, Tensor? gate"
_forward = define(f"experts({_INPUTS}) -> Tensor", _allocate, _run)
_training = define(f"experts_for_training({_INPUTS}) -> Tensor[]", _allocate_for_training, _run_for_training)
_backward = define(
    f"experts_backward(Tensor grad, Tensor projections, {_INPUTS}) -> Tensor[]", _allocate_gradients, _run_backward
)


class _Experts(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Any:
        out, projections = _training(*inputs)
        ctx.save_for_backward(projections, *inputs)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, routing_weights, up, down, *gate = _backward(grad, *ctx.saved_tensors)
        return x, None, routing_weights, up, down, gate[0] if gate else None


@takes_arrays
def experts(
    x: Tensor, indices: Tensor, routing_weights: Tensor, *, up: Tensor, down: Tensor, gate: Tensor | None = None
) -> Tensor:
    """The sum of each token's chosen experts, times their routing weights. An index such as -1 adds nothing.

    x is [..., model dim], and the routing [..., top k]. An expert is `down(silu(gate(x)) * up(x))`, or without a gate
    `down(gelu(up(x)))`. The weights are torch.nn.Linear's, stacked by expert.
    """
    if x.dim() < 2 or indices.shape != routing_weights.shape or indices.shape[:-1] != x.shape[:-1]:
        raise InputError(
            f"x, indices and routing_weights have the shapes {list(x.shape)}, {list(indices.shape)} and "
            f"{list(routing_weights.shape)}, but they must be [..., model dim], [..., top k] and [..., top k]."
        )
    x, up, down = autocast(x, up, down)
    gate = None if gate is None else autocast(gate)[0]
    rows = [each.flatten(0, -2).contiguous() for each in (x, indices, routing_weights)]
    out: Tensor = (_Experts.apply if needs_grad(x, routing_weights, up, down, gate) else _forward)(
        *rows, up, down, gate
    )
    return out.view(x.shape)
