"""Times block selection beside the same choice in PyTorch: causal, with 32 query heads on 8 of dim 128, in bf16.

An eighth of the blocks of 64 is kept, and a row is scored by its own queries, as for a prompt. PyTorch pools and
multiplies in fp32, as Ziggs does.
"""

from collections.abc import Callable
from functools import partial

import torch
import ziggs
from driver import Result, make_parser, print_table, save, start_run
from timing import in_turns

HEADS, KV_HEADS, DIM, BLOCK = 32, 8, 128, 64


def in_pytorch(q: torch.Tensor, k: torch.Tensor, visible: torch.Tensor, bias: torch.Tensor, top_k: int) -> torch.Tensor:
    queries, keys = (x.unflatten(2, (-1, BLOCK)).mean(3, dtype=torch.float32) for x in (q, k))
    scores = (queries.view(1, KV_HEADS, -1, DIM) @ keys.mT).view(1, HEADS, *bias.shape) + bias
    best = scores.topk(top_k, sorted=False).indices
    return torch.zeros_like(scores, dtype=torch.bool).scatter_(-1, best, True) & visible


def measure(tokens: int, rounds: int) -> Result:
    q, k = (torch.randn(1, heads, tokens, DIM, device="cuda", dtype=torch.bfloat16) for heads in (HEADS, KV_HEADS))
    blocks = tokens // BLOCK
    visible = torch.ones(blocks, blocks, dtype=torch.bool, device="cuda").tril()
    bias = torch.where(visible, 0, -torch.inf).fill_diagonal_(torch.inf)
    bias[:, 0] = torch.inf
    ours = partial(ziggs.select_blocks, q, k, block=BLOCK, top_k=blocks // 8, causal=True, look_ahead=True)
    peer = partial(in_pytorch, q, k, visible, bias, blocks // 8)
    assert (ours() != peer()).any(-1).float().mean() < 0.01
    contestants: dict[str, Callable[[], object]] = {
        "PyTorch us": peer,
        "Ziggs us": ours,
        "With min_max": partial(ours, score="min_max"),
        "With mass": partial(ours, mass=0.9),
        "With a shortlist": partial(ours, shortlist=blocks // 4),
    }
    return {"Tokens": f"{tokens:,}", **in_turns(contestants, rounds)}


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = start_run(parser)
    rows = [measure(tokens, arguments.rounds) for tokens in (8192, 32_768, 131_072)]
    print_table(rows)
    save(arguments, {"lengths": rows})


if __name__ == "__main__":
    main()
