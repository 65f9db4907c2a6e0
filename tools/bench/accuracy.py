"""Checks every output and gradient of a case against float64."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import torch
from cases import Case
from torch import Tensor

CHUNK_QUERIES = 1024
CHUNK_SCORES = 2**26


def chunks(case: Case, cells: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Some queries and their keys, as [heads, tokens] indices among all heads' tokens, and the pairs that are dead."""
    tokens = torch.arange(case.tokens, device=cells.device)
    for first_head, queries in product(range(case.mask_heads), tokens.split(CHUNK_QUERIES)):
        keep = cells[first_head][queries // case.block].repeat_interleave(case.block, 1)
        if case.causal:
            keep &= tokens <= queries[:, None]
        keys = keep.any(0).nonzero()[:, 0]
        dead = ~keep[:, keys]
        sharers = torch.arange(first_head, case.heads, case.mask_heads, device=cells.device)[:, None]
        for heads in sharers.split(max(1, CHUNK_SCORES // (case.batch * dead.numel()))):
            yield heads * case.tokens + queries, heads // case.group * case.tokens + keys, dead


def results(case: Case, cells: Tensor, inputs: Sequence[Tensor], upstream: Tensor | None, exact: bool) -> list[Tensor]:
    """The output and any gradients. The baseline works in fp32, and rounds only the weights and the results."""
    working, rounded = (torch.float64, torch.float64) if exact else (torch.float32, inputs[0].dtype)
    out, *gradients = (x.new_zeros(x.shape, dtype=working) for x in (inputs[0], *(() if upstream is None else inputs)))
    for queries, keys, dead in chunks(case, cells):
        places = queries, keys, keys
        rows, columns, values = leaves = [
            x.flatten(1, 2)[:, at].to(working).requires_grad_(bool(gradients))
            for x, at in zip(inputs, places, strict=True)
        ]
        weights = (rows @ columns.mT * case.head_dim**-0.5).masked_fill_(dead, -torch.inf).softmax(-1)
        part = weights.to(rounded).to(working) @ values
        out.flatten(1, 2)[:, queries] = part.detach()
        if upstream is not None:
            parts = torch.autograd.grad(part, leaves, upstream.flatten(1, 2)[:, queries].to(working))
            for total, at, each in zip(gradients, places, parts, strict=True):
                total.flatten(1, 2).index_add_(1, at.flatten(), each.flatten(1, 2))
    return [x.to(rounded) for x in (out, *gradients)]


def sampled_rows(case: Case, cells: Tensor, inputs: Sequence[Tensor], count: int) -> tuple[Any, Tensor]:
    """The index of the output's last row and some random ones, and their values in float64. `cells` is on the host."""
    sizes = case.batch, case.heads, case.tokens
    index = tuple(torch.cat([torch.tensor([size - 1]), torch.randint(size, (count - 1,))]) for size in sizes)
    q, k, v = inputs
    rows = []
    for item, head, query in torch.stack(index, 1).tolist():
        plane = item % case.mask_batch * case.mask_heads + head % case.mask_heads
        keys = (cells[plane, query // case.block].nonzero() * case.block + torch.arange(case.block)).flatten()
        keys = keys[keys < (query + 1 if case.causal else case.tokens)].to(q.device)
        scores = k[item, head // case.group, keys].double() @ q[item, head, query].double()
        rows.append((scores * case.head_dim**-0.5).softmax(0) @ v[item, head // case.group, keys].double())
    return index, torch.stack(rows)


class Reference:
    """An output may be off by 1e-5 plus twice the baseline's largest error, and a gradient by three times."""

    def __init__(self, case: Case, cells: Tensor, inputs: Sequence[Tensor], upstream: Tensor | None) -> None:
        self.exact = results(case, cells, inputs, upstream, True)
        errors = map(largest_error, results(case, cells, inputs, upstream, False), self.exact)
        self.allowed = [1e-5 + (3 if index else 2) * error for index, error in enumerate(errors)]

    def share_of_allowed(self, found: Sequence[Tensor]) -> float:
        """The worst of the results."""
        return max(largest_error(x, y) / most for x, y, most in zip(found, self.exact, self.allowed, strict=True))


def relative_error(found: Sequence[Any], expected: Sequence[Any]) -> float:
    """The largest over pairs of arrays. NaN counts as infinite."""
    pairs = ((torch.as_tensor(x), torch.as_tensor(y).double()) for x, y in zip(found, expected, strict=True))
    return max(float(((x - y).norm() / y.norm()).nan_to_num(torch.inf, torch.inf)) for x, y in pairs)


def largest_error(out: Tensor, exact: Tensor) -> float:
    return float((out - exact).abs().nan_to_num(torch.inf).max())
