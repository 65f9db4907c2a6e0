"""Runs the C++ plans on PyTorch's tensors, through plan.cpp."""

import ctypes
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import torch
from cases import Case
from library import Library

DTYPES = {torch.bfloat16: "bf16", torch.float16: "fp16", torch.float32: "fp32"}  # In `DataType`'s order.
Axes = ctypes.c_int64 * 4
Program = Literal["stored", "heuristic", "sm_80"]


class View(ctypes.Structure):
    """`ziggs::Tensor`."""

    _fields_ = (("data", ctypes.c_void_p), ("dtype", ctypes.c_uint8), ("shape", Axes), ("strides", Axes))


def view_of(tensor: torch.Tensor) -> View:
    tensor = tensor[(None,) * (4 - tensor.dim())]
    dtype = list(DTYPES).index(tensor.dtype) if tensor.is_floating_point() else 0
    return View(tensor.data_ptr(), dtype, Axes(*tensor.shape), Axes(*tensor.stride()))


class Plan:
    """`tensors` are the inputs and then the outputs, and a call returns the last.

    With a schedule, `numbers` is batch, heads, key/value heads and dim. unscheduled.cpp has the others'.
    """

    def __init__(
        self,
        build: Path,
        schedule: Path | None,
        operation: str,
        numbers: Sequence[int],
        tensors: list[torch.Tensor],
        program: Program = "stored",
    ) -> None:
        names = (text.encode() for text in (str(schedule or ""), operation, program))
        sizes = (ctypes.c_int64 * len(numbers))(*numbers), ctypes.c_size_t(len(numbers))
        views = (View * len(tensors))(*map(view_of, tensors)), ctypes.c_size_t(len(tensors))
        self.library, self.tensors = Library(build), tensors
        self.handle, workspace_bytes = ctypes.c_void_p(), ctypes.c_size_t()
        results = ctypes.byref(self.handle), ctypes.byref(workspace_bytes)
        self.library.call("ziggs_plan", *names, *sizes, *views, tensors[0].get_device(), *results)
        self.workspace = torch.empty(workspace_bytes.value, dtype=torch.uint8, device=tensors[0].device)

    def __call__(self) -> torch.Tensor:
        workspace = ctypes.c_void_p(self.workspace.data_ptr()), ctypes.c_size_t(self.workspace.numel())
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        self.library.call("ziggs_run", self.handle, *workspace, stream)
        return self.tensors[-1]

    def fresh_result(self) -> torch.Tensor:
        """An element that the run does not write comes back as NaN."""
        self.tensors[-1].fill_(torch.nan)
        return self()


def sizes_of(case: Case) -> tuple[int, int, int, int]:
    return case.batch, case.heads, case.kv_heads, case.head_dim


def tensors_of(case: Case, operation: str, live_cells: int, dtype: torch.dtype) -> list[torch.Tensor]:
    """Normal inputs, and room for the output."""
    queries, keys = ((case.batch, heads, case.tokens, case.head_dim) for heads in (case.heads, case.kv_heads))
    sparse = (case.batch, live_cells * case.heads // case.mask_heads, case.block, case.block)
    shapes = {
        "attention": (queries, keys, keys, queries),
        "sddmm": (queries, keys, sparse),
        "spmm": (sparse, keys, queries),
    }[operation]
    return [torch.randn(shape, device="cuda", dtype=dtype) for shape in shapes]


def empty_tensors(case: Case) -> list[torch.Tensor]:
    """Room for attention's inputs and output. Making it launches no kernel."""
    return [
        torch.empty(case.batch, heads, case.tokens, case.head_dim, dtype=getattr(torch, case.dtype), device="cuda")
        for heads in (case.heads, case.kv_heads, case.kv_heads, case.heads)
    ]
