"""The C++ library, and how its functions become PyTorch operators."""

import re
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any

import torch
import tvm_ffi
from torch._C import (
    _are_functorch_transforms_active,
    _is_torch_function_mode_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch.autograd import forward_ad, profiler
from torch.compiler import is_dynamo_compiling
from torch.func import debug_unwrap


class Error(RuntimeError):
    """A failure at run time."""


class InputError(Error, ValueError):
    """Bad usage, bad input or a damaged file."""


tvm_ffi.register_error("ziggs.Error", Error)
tvm_ffi.register_error("ziggs.InputError", InputError)
tvm_ffi.register_error("torch.OutOfMemoryError", torch.OutOfMemoryError)

native: Any = tvm_ffi.load_module(Path(__file__).with_name("libnative.so"))
_library = torch.library.Library("ziggs", "DEF")
_PLAIN_TYPES = torch.Tensor, torch.nn.Parameter


def define(schema: str, allocate: Callable[..., Any], run: Callable[..., Any]) -> Any:
    """Registers an operator, for which tracing calls `allocate` in the place of `run`.

    PyTorch leaves out the last arguments that have their default values. Gradients come from an autograd.Function
    around the operator, which costs a call without them nothing.
    """
    # A graph that the compiler captured by itself would keep replaying its first schedule.
    name = _library.define(schema, tags=(torch.Tag.cudagraph_unsafe,))
    _library.impl(name, run, "CompositeExplicitAutograd")
    operator = getattr(torch.ops.ziggs, name).default
    names = re.findall(r"(\w+)(?:=[^,)]*)?[,)]", schema)

    # One tensor on the meta device is enough to bring a call here, and its result would be memory that nothing wrote.
    def fake(*arguments: Any) -> Any:
        devices = [(own, x.device) for own, x in zip(names, arguments, strict=False) if isinstance(x, torch.Tensor)]
        (first, expected), *others = (pair for pair in devices if pair[0] != "schedule")
        for own, device in others:
            if device != expected:
                raise InputError(f"{own} is on {device}, but {first} is on {expected}.")
        return allocate(*arguments)

    torch.library.register_fake(operator, fake, lib=_library)
    return operator


def check_options(given: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            raise TypeError(f"{name} is not an option. They are {', '.join(known)}.")


def is_plain(*tensors: Any) -> bool:
    """Whether the dispatcher would only hand these tensors on, so that a call may save its cost. Any may be None."""
    if (
        is_dynamo_compiling()
        or _len_torch_dispatch_stack()
        or _is_torch_function_mode_enabled()
        or _are_functorch_transforms_active()
        or _is_tracing()
        or profiler._is_profiler_enabled
    ):
        return False
    for tensor in tensors:
        if tensor is not None and (type(tensor) not in _PLAIN_TYPES or tensor.is_meta or tensor.is_neg()):
            return False
    return True


def needs_grad(*tensors: torch.Tensor | None) -> bool:
    """Refuses a tensor that has a tangent, since a result without one would pass for a derivative of zero."""
    if forward_ad._current_level >= 0:
        for tensor in tensors:
            if tensor is not None and forward_ad.unpack_dual(tensor).tangent is not None:
                raise InputError("an input has a tangent, but Ziggs has no forward-mode derivatives. Use backward.")
    if torch.is_grad_enabled():
        # `vmap`'s wrapper never requires a gradient, so the one that its tensor needs would be lost without a word.
        wrapped = not is_dynamo_compiling() and _are_functorch_transforms_active()
        for tensor in tensors:
            if tensor is not None and (tensor.requires_grad or (wrapped and debug_unwrap(tensor).requires_grad)):
                return True
    return False
