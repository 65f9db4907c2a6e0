"""The peers for SDDMM and SpMM: Triton's block-sparse matmul, and cuSPARSE in each format that could be its best.

Triton's last release with that matmul was 3.1. It is one file, which still runs under Triton 3.6:

    python3 -m pip download --no-deps --only-binary=:all: --python-version 3.10 triton==3.1.0
    unzip -j triton-3.1.0-*.whl triton/ops/blocksparse/matmul.py
"""

import importlib.util
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from types import ModuleType
from typing import Literal

import cusparse
import torch
from accuracy import relative_error
from cases import Case

Operation = Literal["sddmm", "spmm"]

# Triton's offsets have 32 bits. Past them a peer may fault, which would end the process's use of the GPU.
MAX_ELEMENTS = 2**31 - 1
# Relative errors. Rounding float32 inputs to tf32 gives 3e-4.
ALLOWED_ERROR = {torch.bfloat16: 1e-2, torch.float16: 2e-3, torch.float32: 2e-5}


@dataclass(frozen=True)
class Peer:
    """`run` is the work to time. `result` gives its last output in Ziggs's layout, and in the peer's own dtype."""

    run: Callable[[], object]
    result: Callable[[], torch.Tensor]


class Workload:
    """One product, with every head of every batch item as a diagonal block of one matrix."""

    def __init__(self, op: Operation, case: Case, cells: torch.Tensor, left: torch.Tensor, right: torch.Tensor) -> None:
        self.op, self.block = op, case.block
        self.layout = cells.expand(case.heads, -1, -1)
        self.left = left.contiguous()
        self.right = right.repeat_interleave(case.group, 1).contiguous()
        side = cells.shape[-1]
        stacked = self.layout.repeat(case.batch, 1, 1).view(-1, side)
        self.rows, columns = stacked.nonzero(as_tuple=True)
        self.columns = columns + self.rows // side * side
        self.counts = stacked.sum(1)
        self.offsets = torch.nn.functional.pad(self.counts.cumsum(0), (1, 0))
        # Each block's place in its row.
        self.slots = torch.arange(len(self.rows), device=cells.device) - self.offsets[self.rows]
        self.sparse_shape = (case.batch, len(self.rows) // case.batch, case.block, case.block)

    def new_out(self, dtype: torch.dtype) -> torch.Tensor:
        return self.right.new_zeros(self.sparse_shape if self.op == "sddmm" else self.right.shape, dtype=dtype)

    @cached_property
    def cusparse_inputs(self) -> tuple[torch.Tensor, torch.Tensor]:
        dtype = torch.float32 if self.left.dtype == torch.float32 else torch.float16
        return self.left.to(dtype), self.right.to(dtype)

    @cached_property
    def csr_places(self) -> torch.Tensor:
        """Where each row of each block lies among CSR's values, counted in such rows."""
        within = torch.arange(self.block, device=self.rows.device)
        first = self.offsets[self.rows] * self.block + self.slots
        return (first[:, None] + within * self.counts[self.rows, None]).flatten()

    @cached_property
    def csr_arrays(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        lengths = (self.counts * self.block).repeat_interleave(self.block)
        starts = torch.empty_like(self.csr_places, dtype=torch.int32)
        starts[self.csr_places] = (self.columns * self.block).int().repeat_interleave(self.block)
        columns = starts[:, None] + torch.arange(self.block, device=starts.device, dtype=torch.int32)
        values = torch.zeros_like(columns, dtype=self.left.dtype)
        if self.op == "spmm":
            values[self.csr_places] = self.left.view(-1, self.block)
        return torch.nn.functional.pad(lengths.cumsum(0), (1, 0)), columns, values

    def error(self, result: torch.Tensor) -> float:
        """Relative to float64, on the last row of blocks."""
        columns = self.columns[self.offsets[-2] :]
        right = self.right.view(-1, self.block, self.right.shape[-1])[columns].double()
        if self.op == "sddmm":
            found, exact = result[-1, -len(columns) :], self.left[-1, -1, -self.block :].double() @ right.mT
        else:
            found, exact = result[-1, -1, -self.block :], (self.left[-1, -len(columns) :].double() @ right).sum(0)
        return relative_error([found], [exact])


def require_small(elements: int) -> None:
    if elements > MAX_ELEMENTS:
        raise RuntimeError(f"its sparse matrix would have {elements} elements, past 32-bit offsets")


@cache
def triton_module(path: Path) -> ModuleType:
    # Under its old name, the file's relative imports find the installed Triton.
    spec = importlib.util.spec_from_file_location(f"triton.ops.blocksparse.{path.stem}", path)
    if spec is None or spec.loader is None:
        raise ValueError(f"{path} is not a Python file")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def triton_peer(work: Workload, module: ModuleType) -> Peer:
    """What the module's `matmul` class runs, without the tables that it builds for gradients."""
    layout, block, device = work.layout.long(), work.block, work.left.device
    if work.op == "sddmm":
        product, table = module.sdd_matmul, module.sdd_lut(layout, block, device)
    else:
        product, table = module.dsd_matmul, module.dsd_lut(layout, block, min(block, 32), True, device)
    out = work.new_out(work.left.dtype)
    transposed = False, work.op == "sddmm", False
    return Peer(partial(product, work.left, work.right, *transposed, layout.shape, block, *table, out=out), lambda: out)


def spmm_peer(work: Workload, sparse: cusparse.Matrix, algorithm: int) -> Peer:
    _, right = work.cusparse_inputs
    out = work.new_out(right.dtype)
    return Peer(cusparse.Product("SpMM", sparse, cusparse.dense(right), cusparse.dense(out), algorithm), lambda: out)


def sddmm_product(work: Workload, sparse: cusparse.Matrix) -> cusparse.Product:
    left, right = map(cusparse.dense, work.cusparse_inputs)
    return cusparse.Product("SDDMM", left, right, sparse, cusparse.SDDMM_DEFAULT)


def bsr_peer(work: Workload) -> Peer:
    left, _ = work.cusparse_inputs
    if work.op == "spmm":
        return spmm_peer(work, cusparse.bsr(work.offsets, work.columns, left), cusparse.SPMM_BSR)
    out = work.new_out(left.dtype)
    return Peer(sddmm_product(work, cusparse.bsr(work.offsets, work.columns, out)), lambda: out)


def csr_sddmm_peer(work: Workload) -> Peer:
    values, places, shape = work.csr_arrays[2], work.csr_places, work.sparse_shape
    return Peer(sddmm_product(work, cusparse.csr(*work.csr_arrays)), lambda: values[places].view(shape))


def csr_spmm_peer(work: Workload, algorithm: int) -> Peer:
    return spmm_peer(work, cusparse.csr(*work.csr_arrays), algorithm)


def blocked_ell_peer(work: Workload) -> Peer:
    left, _ = work.cusparse_inputs
    rows, width, block = len(work.counts), int(work.counts.max()), work.block
    require_small(rows * width * block**2)
    columns = work.columns.new_full((rows, width), -1)
    columns[work.rows, work.slots] = work.columns
    values = left.new_zeros(rows, block, width, block)
    values[work.rows, :, work.slots] = left.view(-1, block, block)
    return spmm_peer(work, cusparse.blocked_ell(columns, values), cusparse.SPMM_BLOCKED_ELL)


def makers(op: Operation, dtype: torch.dtype, triton_file: Path) -> dict[str, Callable[[Workload], Peer]]:
    chosen: dict[str, Callable[[Workload], Peer]] = {"cuSPARSE BSR": bsr_peer}
    if dtype != torch.float32:
        chosen["Triton"] = partial(triton_peer, module=triton_module(triton_file))
        if op == "spmm":
            chosen["cuSPARSE Blocked-ELL"] = blocked_ell_peer
    elif op == "sddmm":
        chosen["cuSPARSE CSR"] = csr_sddmm_peer
    else:
        chosen["cuSPARSE CSR 2"] = partial(csr_spmm_peer, algorithm=cusparse.SPMM_CSR_2)
        chosen["cuSPARSE CSR 3"] = partial(csr_spmm_peer, algorithm=cusparse.SPMM_CSR_3)
    return chosen


def contestants(
    op: Operation, case: Case, cells: torch.Tensor, left: torch.Tensor, right: torch.Tensor, triton_file: Path
) -> dict[str, Peer]:
    """Sets each peer up and runs it once. One that fails, is wrong or rounds float32 to tf32 drops out, and is named.

    `left` and `right` are q and k for "sddmm", and the sparse operand and v for "spmm". The peers know no token mask,
    so a causal case's diagonal blocks are whole.
    """
    work = Workload(op, case, cells, left, right)
    ready: dict[str, Peer] = {}
    for name, make in makers(op, left.dtype, triton_file).items():
        try:
            require_small(len(work.rows) * case.block**2)
            peer = make(work)
            peer.run()
            if not (error := work.error(peer.result())) <= ALLOWED_ERROR[left.dtype]:
                raise RuntimeError(f"its relative error is {error:.1e}")
        except Exception as failure:
            print(f"{case.name}: {name} {op} in {left.dtype} drops out: {str(failure)[:160]}", flush=True)
        else:
            ready[name] = peer
    return ready
