"""SDDMM, the sparse softmax, SpMM and block-pruned linear layers. The products are each other's gradients."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ._arrays import autocast, takes_arrays
from ._native import InputError, define, native, needs_grad
from ._schedule import Schedule, handle_of


def _packed(sparse: Tensor) -> Tensor:
    """As the kernels read a sparse operand: contiguous and aligned, though the batch may share it."""
    shared = sparse.dim() == 4 and sparse.size(0) > 1 and sparse.stride(0) == 0
    if (sparse[0] if shared else sparse).is_contiguous() and sparse.data_ptr() % 16 == 0:
        return sparse
    return sparse.clone(memory_format=torch.contiguous_format)


def _new_sparse(like: Tensor, shape: Any, ragged: bool) -> Tensor:
    """Items with masks of their own leave spare blocks, which stay zero."""
    return like.new_zeros(shape) if ragged else like.new_empty(shape)


def _run_sddmm(schedule: Tensor, left: Tensor, right: Tensor, shape: Any, ragged: bool, *options: Any) -> Tensor:
    out = _new_sparse(left, shape, ragged)
    native.sddmm(schedule, left, right, out, *options)
    return out


def _run_spmm(schedule: Tensor, sparse: Tensor, dense: Tensor, shape: Any, *options: Any) -> Tensor:
    out = dense.new_empty(shape)
    native.spmm(schedule, _packed(sparse), dense, out, *options)
    return out


def _run_softmax(schedule: Tensor, x: Tensor, grad: Tensor | None, ragged: bool, *options: Any) -> Tensor:
    out = _new_sparse(x, x.shape, ragged)
    native.softmax(schedule, _packed(x), None if grad is None else _packed(grad), out, *options)
    return out


def _run_linear(schedule: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None, outputs: int, strict: bool) -> Tensor:
    out = x.new_empty(x.size(0), outputs)
    native.linear(schedule, x, _packed(weight), None if bias is None else bias.contiguous(), out, strict)
    return out


_sddmm = define(
    "sddmm(Tensor schedule, Tensor left, Tensor right, SymInt[] shape, bool ragged, float scale, bool strict)"
    " -> Tensor",
    lambda schedule, left, right, shape, *options: left.new_empty(shape),
    _run_sddmm,
)
_spmm = define(
    "spmm(Tensor schedule, Tensor sparse, Tensor dense, SymInt[] shape, bool transposed, bool strict) -> Tensor",
    lambda schedule, sparse, dense, shape, *options: dense.new_empty(shape),
    _run_spmm,
)
_softmax = define(
    "softmax(Tensor schedule, Tensor x, Tensor? grad, bool ragged, SymInt heads, float scale) -> Tensor",
    lambda schedule, x, *options: x.new_empty(x.shape),
    _run_softmax,
)
_linear = define(
    "linear(Tensor schedule, Tensor x, Tensor weight, Tensor? bias, SymInt outputs, bool strict) -> Tensor",
    lambda schedule, x, weight, bias, outputs, strict: x.new_empty(x.size(0), outputs),
    _run_linear,
)


def _product(ctx: Any, sparse: Tensor, dense: Tensor, like: Tensor, transposed: bool, scale: float = 1) -> Tensor:
    """The gradient of `like`. The transposed product has a result for each query head, which a group adds up."""
    batch, heads, tokens, dim = like.shape
    group = dense.size(1) // heads if transposed else 1
    out: Tensor = _spmm(ctx.schedule, sparse, dense, (batch, heads * group, tokens, dim), transposed, False)
    if group > 1:
        out = out.unflatten(1, (heads, group)).sum(2, dtype=torch.float32)
    return (out if scale == 1 else out * scale).to(like.dtype)


class _Sddmm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, schedule: Tensor, left: Tensor, right: Tensor, *options: Any) -> Any:
        ctx.save_for_backward(left, right)
        ctx.schedule, ctx.scale = schedule, options[2]
        return _sddmm(schedule, left, right, *options)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        left, right = ctx.saved_tensors
        grad_left = _product(ctx, grad, right, left, False, ctx.scale) if ctx.needs_input_grad[1] else None
        grad_right = _product(ctx, grad, left, right, True, ctx.scale) if ctx.needs_input_grad[2] else None
        return None, grad_left, grad_right, *(None,) * 4


class _Spmm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, ragged: bool, schedule: Tensor, sparse: Tensor, dense: Tensor, *options: Any) -> Any:
        ctx.save_for_backward(sparse, dense)
        ctx.schedule, ctx.ragged, ctx.transposed = schedule, ragged, options[1]
        return _spmm(schedule, sparse, dense, *options)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        sparse, dense = ctx.saved_tensors
        grad_sparse = None
        if ctx.needs_input_grad[2]:
            left, right = (dense, grad) if ctx.transposed else (grad, dense)
            grad_sparse = _sddmm(ctx.schedule, left, right, sparse.shape, ctx.ragged, 1.0, False)
        grad_dense = _product(ctx, sparse, grad, dense, not ctx.transposed) if ctx.needs_input_grad[3] else None
        return None, None, grad_sparse, grad_dense, *(None,) * 3


class _Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, schedule: Tensor, scores: Tensor, no_grad: None, *options: Any) -> Any:
        out = _softmax(schedule, scores, None, *options)
        ctx.save_for_backward(out)
        ctx.schedule, ctx.options = schedule, options
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return None, _softmax(ctx.schedule, ctx.saved_tensors[0], grad, *ctx.options), *(None,) * 4


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, schedule: Tensor, x: Tensor, weight: Tensor, *others: Any) -> Any:
        ctx.save_for_backward(x, weight)
        ctx.schedule = schedule
        return _linear(schedule, x, weight, *others)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        inputs, outputs, blocks = x.mT[None, None], grad.mT[None, None], weight[None]
        needs = ctx.needs_input_grad
        grad_x = _product(ctx, blocks, outputs, inputs, True)[0, 0].mT if needs[1] else None
        grad_weight = _sddmm(ctx.schedule, outputs, inputs, blocks.shape, False, 1.0, False)[0] if needs[2] else None
        return None, grad_x, grad_weight, grad.sum(0) if needs[3] else None, None, None


def _check_axes(axes: int, **tensors: Tensor) -> None:
    for name, tensor in tensors.items():
        if tensor.dim() != axes:
            raise InputError(f"{name} has the shape {list(tensor.shape)}, but it must have {axes} axes.")


def _heads(sparse: Tensor, schedule: Schedule, if_empty: int) -> int:
    """A mask with one head serves any number, which the operand's size tells."""
    if schedule.shape[1] > 1:
        return schedule.shape[1]
    if schedule._blocks == 0:
        return if_empty
    if sparse.size(1) % schedule._blocks != 0:
        raise InputError(f"the sparse operand has {sparse.size(1)} blocks, but each head has {schedule._blocks}.")
    return sparse.size(1) // schedule._blocks


@takes_arrays
def sddmm(left: Tensor, right: Tensor, schedule: Schedule, *, scale: float = 1.0, strict: bool = False) -> Tensor:
    """`scale * left @ right.mT` where the mask is live, as [batch, live blocks, block, block]."""
    handle = handle_of(schedule)
    _check_axes(4, left=left, right=right)
    blocks = schedule._blocks * (left.size(1) if schedule.shape[1] == 1 else 1)
    options = (left.size(0), blocks, schedule.block, schedule.block), schedule.shape[0] > 1, scale, strict
    out: Tensor = (_Sddmm.apply if needs_grad(left, right) else _sddmm)(handle, *autocast(left, right), *options)
    return out


@takes_arrays
def softmax(scores: Tensor, schedule: Schedule, *, scale: float = 1.0) -> Tensor:
    """The softmax of each query's scaled scores, over the keys that it attends."""
    handle = handle_of(schedule)
    _check_axes(4, scores=scores)
    options = schedule.shape[0] > 1, _heads(scores, schedule, 1), scale
    out: Tensor = (_Softmax.apply if needs_grad(scores) else _softmax)(handle, scores, None, *options)
    return out


@takes_arrays
def spmm(
    sparse: Tensor, dense: Tensor, schedule: Schedule, *, transposed: bool = False, strict: bool = False
) -> Tensor:
    """`sparse @ dense`, or `sparse.mT @ dense` for each query head."""
    handle = handle_of(schedule)
    _check_axes(4, sparse=sparse, dense=dense)
    heads = _heads(sparse, schedule, dense.size(1))
    shape = dense.size(0), heads, schedule.shape[3 if transposed else 2], dense.size(3)
    arguments = handle, *autocast(sparse, dense), shape, transposed, strict
    out: Tensor = _Spmm.apply(schedule.shape[0] > 1, *arguments) if needs_grad(sparse, dense) else _spmm(*arguments)
    return out


@takes_arrays
def linear(
    x: Tensor, weight: Tensor, schedule: Schedule, bias: Tensor | None = None, *, strict: bool = False
) -> Tensor:
    """`x @ weight.mT + bias`, where the weight is [live blocks, block, block] under an [outputs, inputs] mask."""
    handle = handle_of(schedule)
    *planes, outputs, inputs = schedule.shape
    if planes != [1, 1] or x.dim() == 0 or x.size(-1) != inputs:
        raise InputError(f"x has the shape {list(x.shape)}, which does not fit a mask of {list(schedule.shape)}.")
    x, weight = autocast(x, weight)
    bias = None if bias is None else autocast(bias)[0]
    if x.numel() == 0:
        # The sums give every input a gradient of zeros, which data-parallel ranks wait for.
        return x.new_zeros(*x.shape[:-1], outputs) + sum(each.sum() for each in (x, weight, bias) if each is not None)
    rows = x.reshape(-1, inputs)
    out: Tensor = (_Linear.apply if needs_grad(x, weight, bias) else _linear)(
        handle, rows, weight, bias, outputs, strict
    )
    return out.view(*x.shape[:-1], outputs)
