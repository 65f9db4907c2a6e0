"""Kernels that were written for sparse or packed attention, each in every way that could be its best.

docs/benchmarks.md says how to install them. Setting a way up compiles and plans it, but launches none of its kernels,
so another process may be timing meanwhile.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any
from unittest.mock import patch

import flex
import torch
from cases import Case
from flex import Attend
from plan import empty_tensors
from sparse_peers import require_small, triton_module
from torch import Tensor
from torch._inductor.runtime.triton_heuristics import CachingAutotuner
from torch._subclasses import FakeTensorMode
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.varlen import varlen_attn
from traced import traced_rule
from triton.backends.nvidia.driver import CudaLauncher

FLASH_TILES = {  # mask block: query and key tiles
    1: [(128, 128), (128, 64), (64, 64)],
    16: [(128, 128), (64, 64), (64, 16)],
    32: [(128, 128), (64, 64), (64, 32)],
    64: [(128, 128), (128, 64), (64, 64)],
    128: [(128, 128)],
}
HOPELESS_PADDING = 3  # A tiling is left out if it multiplies this many times what another does.
FLASHINFER_WORKSPACE_BYTES = 128 << 20


class Refusal(Exception):
    """Why a peer does not take a case."""


@dataclass(frozen=True)
class Way:
    """`arrange` lays a tensor out as the peer likes it, and is not timed."""

    attend: Attend
    arrange: Callable[[Tensor], Tensor] = Tensor.contiguous


@dataclass(frozen=True)
class Problem:
    case: Case
    cells: Tensor  # On the host.
    seed: int
    backward: bool
    triton_ops: Path | None

    def rehearse(self, attend: Attend) -> None:
        """Calls it on tensors that nothing has written."""
        step(attend, *empty_tensors(self.case)[: 4 if self.backward else 3])


Ways = Iterator[tuple[str, Callable[[], Way]]]


def step(attend: Attend, q: Tensor, k: Tensor, v: Tensor, upstream: Tensor | None = None) -> list[Tensor]:
    leaves = [x.detach().requires_grad_(upstream is not None) for x in (q, k, v)]
    out = attend(*leaves)
    return [out.detach(), *(() if upstream is None else torch.autograd.grad(out, leaves, upstream))]


def skip_launch(*arguments: Any, **options: Any) -> None:
    pass


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Refusal(otherwise)


@contextmanager
def attempt(failures: dict[str, str], name: str) -> Iterator[None]:
    """Records why a way fails."""
    try:
        yield
    except ModuleNotFoundError as failure:
        failures[name] = f"{failure.name} is not installed"
    except Exception as failure:  # Compilers refuse some tilings, in many ways.
        kind = "" if isinstance(failure, Refusal) else f"{type(failure).__name__}: "
        failures[name] = kind + " ".join(str(failure).split())[:200]


def token_major(x: Tensor) -> Tensor:
    return x.permute(2, 0, 1, 3).contiguous().permute(1, 2, 0, 3)


def flex_attention(problem: Problem, masks: Callable[[tuple[int, int]], Any] | None = None) -> Ways:
    """`masks` gives the BlockMask of a tile. By default the host works it out."""
    masks = masks or cache(partial(flex.block_mask, problem.case, problem.cells, seed=problem.seed))

    def build(tile: tuple[int, int], options: dict[str, int] | None) -> Way:
        with patch.object(CachingAutotuner, "run", skip_launch):
            return Way(flex.compiled(problem.case, masks(tile), options, problem.rehearse))

    for name, tiling in flex.tunings(problem.case, problem.backward):
        yield name, partial(build, *tiling)


def dense_attention(case: Case) -> dict[str, Attend]:
    """SDPA's backends, with no mask but the causal one."""

    def attend(backend: SDPBackend, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        with sdpa_kernel(backend):
            grouped = k.size(1) < q.size(1)
            return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=case.causal, enable_gqa=grouped)

    backends = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "flash": SDPBackend.FLASH_ATTENTION}
    if case.dtype == "float32":
        backends = {"efficient": SDPBackend.EFFICIENT_ATTENTION}
    return {f"Dense SDPA: {name}": partial(attend, backend) for name, backend in backends.items()}


def flash_4_way(problem: Problem, attend: Attend) -> Way:
    with FakeTensorMode(allow_non_fake_inputs=True):  # On fake tensors it only compiles.
        problem.rehearse(attend)
    return Way(attend)


def flash_4_mask(problem: Problem, needs_rule: bool) -> dict[str, Any]:
    """Tiles that lie within one cell are cut only by the diagonal."""
    case = problem.case
    mask_mod = traced_rule(case, needs_rule)
    if not needs_rule or (drawn := case.drawn(problem.seed)) is None:
        return {"mask_mod": mask_mod}
    table: Any = torch.from_numpy(drawn).to("cuda", torch.int8 if drawn.dtype == bool else torch.int32)
    table.__leading_dim__ = table.ndim - 1
    return {"mask_mod": mask_mod, "aux_tensors": [table]}


def flash_4_sparse(problem: Problem) -> Ways:
    """FlexAttention's FLASH backend calls the same kernels."""
    from flash_attn.cute import flash_attn_func
    from flash_attn.cute.block_sparsity import BlockSparseTensorsTorch

    case = problem.case

    def build(tile: tuple[int, int], cut: Tensor, full: Tensor) -> Way:
        def lists(*kinds: Tensor) -> Any:
            return BlockSparseTensorsTorch(*(x.cuda() for kind in kinds for x in flex.listed(kind)), block_size=tile)

        options = flash_4_mask(problem, max(tile) > case.block) if cut.any() else {}
        options["block_sparse_tensors"] = lists(cut, full)
        if problem.backward:
            options["block_sparse_tensors_bwd"] = lists(cut.mT, full.mT)

        def attend(*inputs: Tensor) -> Any:
            return flash_attn_func(*(x.transpose(1, 2) for x in inputs), **options)[0].transpose(1, 2)

        return flash_4_way(problem, attend)

    tiles = {tile: flex.live_tiles(case, problem.cells, tile) for tile in FLASH_TILES[case.block]}
    tiles = {tile: live for tile, live in tiles.items() if tile[1] >= 32 or not problem.backward}
    areas = {tile: int((cut | full).sum()) * tile[0] * tile[1] for tile, (cut, full) in tiles.items()}
    for tile, area in areas.items():
        if area <= HOPELESS_PADDING * min(areas.values()):
            yield f"{tile[0]}x{tile[1]}", partial(build, tile, *tiles[tile])


def document_bounds(problem: Problem) -> Tensor:
    """The first token of each document, and the end."""
    cells, case = problem.cells, problem.case
    why = "the mask is not one of packed documents"
    require(len(cells) == 1, why)
    starts = torch.cat([torch.tensor([True]), ~cells[0].diagonal(-1)])
    ids = starts.cumsum(0).int()
    for first in range(0, len(ids), 1024):
        same = ids[first : first + 1024, None] == ids
        require(torch.equal(cells[0, first : first + 1024], same.tril(first) if case.causal else same), why)
    return torch.cat([starts.nonzero()[:, 0], torch.tensor([len(ids)])]).int() * case.block


def packed_ways(problem: Problem, kernel: Callable[..., Any], made: Callable[[Attend], Way] = Way) -> Ways:
    """All batch items have the same documents, so they count as more heads."""
    bounds = document_bounds(problem)
    longest, bounds = int(bounds.diff().max()), bounds.cuda()

    def attend(*inputs: Tensor) -> Any:
        out = kernel(*(x.flatten(0, 1).transpose(0, 1) for x in inputs), bounds, longest)
        return out.transpose(0, 1).unflatten(0, inputs[0].shape[:2])

    yield "head-major", lambda: made(attend)
    yield "token-major", lambda: Way(made(attend).attend, token_major)


def flash_2_packed(problem: Problem) -> Ways:
    window = -1, 0 if problem.case.causal else -1

    def kernel(q: Tensor, k: Tensor, v: Tensor, bounds: Tensor, longest: int) -> Any:
        return varlen_attn(q, k, v, bounds, bounds, longest, longest, window_size=window)

    return packed_ways(problem, kernel)


def flash_3_packed(problem: Problem) -> Ways:
    require(not problem.backward, "fa3-fwd has no backward")
    from fa3_fwd_interface import flash_attn_varlen_func

    def kernel(q: Tensor, k: Tensor, v: Tensor, bounds: Tensor, longest: int) -> Any:
        return flash_attn_varlen_func(q, k, v, bounds, bounds, longest, longest, causal=problem.case.causal)

    return packed_ways(problem, kernel)


def flash_4_packed(problem: Problem) -> Ways:
    from flash_attn.cute import flash_attn_varlen_func

    def kernel(q: Tensor, k: Tensor, v: Tensor, bounds: Tensor, longest: int) -> Any:
        return flash_attn_varlen_func(q, k, v, None, bounds, bounds, longest, longest, causal=problem.case.causal)[0]

    return packed_ways(problem, kernel, partial(flash_4_way, problem))


def flashinfer_rows(problem: Problem, backend: str, arrange: Callable[[Tensor], Tensor]) -> Way:
    """Batch items count as heads. Heads with masks of their own lie along the diagonal of one matrix."""
    from flashinfer.sparse import BlockSparseAttentionWrapper

    case, cells = problem.case, problem.cells
    heads, _, columns = cells.nonzero(as_tuple=True)
    offsets = torch.nn.functional.pad(cells.sum(-1).flatten().cumsum(0), (1, 0)).int()
    columns = (columns + heads // case.group * cells.shape[-1]).int()
    side_by_side = case.mask_heads == 1

    def folded(x: Tensor) -> Tensor:
        return (x.flatten(0, 1) if side_by_side else x.flatten(1, 2)).transpose(0, 1)

    (queries, heads_of_q, dim), (keys, heads_of_k, _) = (
        folded(torch.empty(case.batch, each, case.tokens, case.head_dim, device="meta")).shape
        for each in (case.heads, case.kv_heads)
    )
    workspace = torch.empty(FLASHINFER_WORKSPACE_BYTES, dtype=torch.uint8, device="cuda")
    wrapper = BlockSparseAttentionWrapper(workspace, backend)
    wrapper.reset_workspace_buffer(workspace, torch.empty_like(workspace[: len(workspace) // 4]))
    sizes = queries, keys, case.block, case.block, heads_of_q, heads_of_k, dim
    wrapper.plan(offsets, columns, *sizes, causal=case.causal, q_data_type=torch.bfloat16, o_data_type=torch.bfloat16)

    def attend(q: Tensor, k: Tensor, v: Tensor) -> Any:
        out = wrapper.run(folded(q), folded(k), folded(v), out=q.new_empty(queries, heads_of_q, dim)).transpose(0, 1)
        return out.unflatten(0, q.shape[:2]) if side_by_side else out.unflatten(1, q.shape[1:3])

    return Way(attend, arrange)


def flashinfer_cake(problem: Problem) -> Way:
    """Its Hopper kernel for blocks of 64."""
    from flashinfer.sparse import VariableBlockSparseAttentionWrapper

    case = problem.case
    require(case.mask_heads == 1 or case.group == 1, "the heads of a group must share their mask")
    blocks = flex.pooled(problem.cells, case.block, (64, 64), torch.any)
    blocks = blocks.expand(case.kv_heads, -1, -1).repeat(case.batch, 1, 1)
    sizes = torch.full(blocks.shape[:2], 64, dtype=torch.int32)
    wrapper = VariableBlockSparseAttentionWrapper(torch.empty(0, dtype=torch.uint8, device="cuda"), "cake")
    heads = case.batch * case.heads, len(blocks)
    wrapper.plan(blocks, sizes, sizes, *heads, case.head_dim, causal=case.causal, q_data_type=torch.bfloat16)

    def attend(*inputs: Tensor) -> Tensor:
        out = torch.empty_like(inputs[0])
        wrapper.run(*(x.flatten(0, 1) for x in inputs), out=out.view(-1, 1, case.head_dim))
        return out

    return Way(attend)


def flashinfer(problem: Problem) -> Ways:
    case = problem.case
    require(not problem.backward, "it has no backward")
    require(case.block > 1, "it is given only masks of blocks")
    require(case.head_dim in (64, 128, 256), "it is given only the dims that both backends take: 64, 128 and 256")
    # Its causal mask takes a row's last block for the diagonal one.
    require(not case.causal or problem.cells.diagonal(0, 1, 2).all(), "a causal row lacks its diagonal block")
    import flashinfer.sparse  # noqa: F401

    layouts = {"head-major": Tensor.contiguous} | ({"token-major": token_major} if case.mask_heads == 1 else {})
    for backend, (name, arrange) in product(("fa2", "fa3"), layouts.items()):
        yield f"{backend}, {name}", partial(flashinfer_rows, problem, backend, arrange)
    if case.block >= 64:
        yield "cake", partial(flashinfer_cake, problem)


def xformers(problem: Problem) -> Ways:
    """The three Triton kernels that its BlockSparseAttention called. The softmax scales, which saves a fourth."""
    case, directory = problem.case, problem.triton_ops
    require(not problem.backward, "only its forward is timed")
    require(case.block > 1, "it takes only blocks of 16 or more")
    if directory is None:
        raise Refusal("--triton-ops was not given")
    layout = problem.cells.expand(case.heads, -1, -1).long()
    require_small(int(layout.sum()) * case.block**2 * case.batch)
    matmul, softmax = (triton_module(directory / name) for name in ("matmul.py", "softmax.py"))

    def build() -> Way:
        shape = layout.shape, case.block
        scores = matmul.sdd_lut(layout, case.block, "cuda")
        weights = softmax.softmax(layout, case.block, "cuda")
        values = matmul.dsd_lut(layout, case.block, min(case.block, 32), True, "cuda")

        def attend(q: Tensor, k: Tensor, v: Tensor) -> Any:
            sparse = matmul.sdd_matmul(q, k, False, True, False, *shape, *scores)
            sparse = weights(sparse, scale=case.head_dim**-0.5, is_causal=case.causal)
            return matmul.dsd_matmul(sparse, v, False, False, False, *shape, *values)

        with patch.object(CudaLauncher, "__call__", skip_launch):
            problem.rehearse(lambda q, *_: attend(q, q, q))
        return Way(attend, lambda x: x.repeat_interleave(case.heads // x.shape[1], 1))

    yield "Triton", build


SPECIALISED: dict[str, Callable[[Problem], Ways]] = {
    "FA4": flash_4_sparse,
    "FlashInfer": flashinfer,
    "xFormers": xformers,
    "FA2-varlen": flash_2_packed,
    "FA3-varlen": flash_3_packed,
    "FA4-varlen": flash_4_packed,
}
UNAVAILABLE = {"Block-Sparse-Attention": "it has no package to install, and this benchmark has no code for it"}
