"""Lets the operations take other libraries' arrays, and follow autocast."""

import functools
import importlib
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

import numpy as np
import torch

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def as_tensor(array: Any) -> torch.Tensor:
    """Shares the array's memory where PyTorch can."""
    if isinstance(array, torch.Tensor):
        return array
    if isinstance(array, np.ndarray):
        flags = "CW" if any(stride < 0 or stride % array.itemsize for stride in array.strides) else "W"
        return torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), list(flags)))  # type: ignore[arg-type]
    return torch.from_dlpack(array)


def as_int32(tensor: torch.Tensor) -> torch.Tensor:
    """A value that is out of range does not wrap into it."""
    return (tensor.clamp(-(2**31), 2**31 - 1) if tensor.dtype == torch.int64 else tensor).int()


def _converted(function: Callable[..., Any], arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    first = next((value for value in (*arguments, *options.values()) if hasattr(value, "__dlpack__")), None)

    def inward(value: Any) -> Any:
        return as_tensor(value) if hasattr(value, "__dlpack__") else value

    result = function(*map(inward, arguments), **{name: inward(value) for name, value in options.items()})
    if isinstance(first, torch.Tensor):
        return result
    if hasattr(first, "__array_namespace__"):
        library = cast(Any, first).__array_namespace__()
    else:
        library = importlib.import_module(type(first).__module__.partition(".")[0])
    if not isinstance(result, tuple):
        return library.from_dlpack(result)
    return getattr(result, "_make", tuple)(map(library.from_dlpack, result))


def takes_arrays(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """The results are of the first array's library. DLPack orders that library's stream with PyTorch's."""

    @functools.wraps(function)
    def wrapper(*arguments: Parameters.args, **options: Parameters.kwargs) -> Result:
        if isinstance(arguments[0] if arguments else next(iter(options.values()), None), torch.Tensor):
            return function(*arguments, **options)
        return cast(Result, _converted(function, arguments, options))

    return wrapper


def autocast(*tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """Casts as autocast does for a matrix product."""
    device = "cuda" if tensors[0].is_cuda else "cpu"
    if not torch.is_autocast_enabled(device):
        return tensors
    dtype = torch.get_autocast_dtype(device)
    return tuple(x.to(dtype) if x.is_floating_point() and x.dtype != torch.float64 else x for x in tensors)
