"""Runs a schedule on PyTorch's tensors, through plan.cpp."""

import ctypes
from pathlib import Path
from typing import Literal

import torch
from cases import Case
from library import Library

DTYPES = {torch.bfloat16: "bf16", torch.float16: "fp16", torch.float32: "fp32"}
Program = Literal["stored", "heuristic", "sm_80"]


class Plan:
    """`sizes` is batch, heads, key/value heads and dim, and `tensors` the inputs and then the output."""

    def __init__(
        self,
        build: Path,
        schedule: Path,
        operation: str,
        sizes: tuple[int, int, int, int],
        tensors: list[torch.Tensor],
        program: Program = "stored",
    ) -> None:
        self.tensors = tensors
        self.library = Library(build)
        self.handle = ctypes.c_void_p()
        names = (text.encode() for text in (str(schedule), operation, DTYPES[tensors[0].dtype], program))
        data = (ctypes.c_void_p * len(tensors))(*(tensor.data_ptr() for tensor in tensors))
        workspace_bytes = ctypes.c_size_t()
        results = ctypes.byref(self.handle), ctypes.byref(workspace_bytes)
        self.library.call("ziggs_plan", *names, (ctypes.c_int * 4)(*sizes), data, *results)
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
