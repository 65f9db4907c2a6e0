"""Checks every output and gradient of a case against float64."""

from collections.abc import Sequence

import torch
from cases import Case
from torch import Tensor

CHUNK_QUERIES = 1024


def results(case: Case, cells: Tensor, inputs: Sequence[Tensor], upstream: Tensor | None, exact: bool) -> list[Tensor]:
    """The output and any gradients. The baseline works in fp32, and rounds only the weights and the results."""
    working, rounded = (torch.float64, torch.float64) if exact else (torch.float32, inputs[0].dtype)
    q = inputs[0]
    out = torch.empty_like(q, dtype=working)
    gradients = [] if upstream is None else [torch.zeros_like(x, dtype=working) for x in inputs]
    tokens = torch.arange(case.tokens, device=q.device)
    for head in range(case.heads):
        for queries in tokens.split(CHUNK_QUERIES):
            keep = cells[head % case.mask_heads][queries // case.block].repeat_interleave(case.block, 1)
            if case.causal:
                keep &= tokens <= queries[:, None]
            keys = keep.any(0).nonzero()[:, 0]
            places = (head, queries), (head // case.group, keys), (head // case.group, keys)
            rows, columns, values = leaves = [
                x[:, at, which].to(working).requires_grad_(bool(gradients))
                for x, (at, which) in zip(inputs, places, strict=True)
            ]
            weights = (rows @ columns.mT * case.head_dim**-0.5).masked_fill_(~keep[:, keys], -torch.inf).softmax(-1)
            part = weights.to(rounded).to(working) @ values
            out[:, head, queries] = part.detach()
            if upstream is not None:
                parts = torch.autograd.grad(part, leaves, upstream[:, head, queries].to(working))
                for total, (at, which), each in zip(gradients, places, parts, strict=True):
                    total[:, at, which] += each
    return [x.to(rounded) for x in (out, *gradients)]


class Reference:
    """An output may be off by 1e-5 plus twice the baseline's largest error, and a gradient by three times."""

    def __init__(self, case: Case, cells: Tensor, inputs: Sequence[Tensor], upstream: Tensor | None) -> None:
        self.exact = results(case, cells, inputs, upstream, True)
        errors = map(largest_error, results(case, cells, inputs, upstream, False), self.exact)
        self.allowed = [1e-5 + (3 if index else 2) * error for index, error in enumerate(errors)]

    def share_of_allowed(self, found: Sequence[Tensor]) -> float:
        """The worst of the results."""
        return max(largest_error(x, y) / most for x, y, most in zip(found, self.exact, self.allowed, strict=True))

    def relative_error(self, found: Sequence[Tensor]) -> float:
        errors = ((x - y).norm() / y.norm() for x, y in zip(found, self.exact, strict=True))
        return max(float(error.nan_to_num(torch.inf)) for error in errors)


def largest_error(out: Tensor, exact: Tensor) -> float:
    return float((out - exact).abs().nan_to_num(torch.inf).max())
