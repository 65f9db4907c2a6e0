"""Times sparse decode over a paged cache beside the fastest dense SDPA, with 32 query heads on 8 of dim 128.

Pages hold 64 tokens and are shuffled, and a tenth of them is kept for each key/value head. Bandwidth counts the
selected pages alone. A step is a new token's work: summarising any page that it fills, selecting and attending.
"""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
import ziggs
from accuracy import relative_error
from contest import PEER_RELATIVE_ERROR
from driver import Result, make_parser, print_table, save, start_run
from timing import in_turns
from torch.nn.attention import SDPBackend, sdpa_kernel

BACKENDS = SDPBackend.FLASH_ATTENTION, SDPBackend.CUDNN_ATTENTION
Work = Callable[[], object]


class Setting(NamedTuple):
    batch: int
    tokens: int
    stored: torch.dtype = torch.bfloat16
    heads: int = 32
    kv_heads: int = 8
    dim: int = 128
    page: int = 64

    @property
    def kept_pages(self) -> int:
        return max(1, round(self.tokens / self.page / 10))

    @property
    def kept_bytes(self) -> int:
        return self.batch * self.kv_heads * self.kept_pages * self.page * 2 * self.dim * self.stored.itemsize


class Contestants(NamedTuple):
    ours: dict[str, Work]
    peers: dict[str, Work]
    error: Callable[[], float]  # The first request's relative one, over all pages and in a step.
    tensors: list[torch.Tensor]  # For a step through C++.


def dense_peers(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> dict[str, Work]:
    """Each backend that runs, with grouped heads and with a group's heads as the queries of one head."""

    def attend(backend: SDPBackend, heads: int) -> torch.Tensor:
        with sdpa_kernel(backend):
            queries = q.view(q.size(0), heads, -1, q.size(2))
            return torch.nn.functional.scaled_dot_product_attention(queries, k, v, enable_gqa=heads != k.size(1))

    peers: dict[str, Work] = {}
    for backend in BACKENDS:
        for heads in q.size(1), k.size(1):
            with contextlib.suppress(RuntimeError):
                attend(backend, heads)
                peers[f"{backend.name} as {heads} heads"] = partial(attend, backend, heads)
    return peers


def contestants(setting: Setting) -> Contestants:
    batch, tokens, stored, heads, kv_heads, dim, page = setting
    q = torch.randn(batch, heads, dim, device="cuda", dtype=torch.bfloat16)
    k, v = (torch.randn(batch, kv_heads, tokens, dim, device="cuda", dtype=q.dtype) for _ in "kv")
    table = torch.randperm(batch * tokens // page, device="cuda", dtype=torch.int32).view(batch, -1)
    order = table.flatten().argsort()
    cache = [x.unflatten(2, (-1, page)).transpose(1, 2).flatten(0, 1)[order].to(stored) for x in (k, v)]
    lengths = torch.full((batch,), tokens, device="cuda", dtype=torch.int32)
    summaries = q.new_empty(table.numel(), kv_heads, 2, dim)
    ziggs.summarise_pages(summaries, cache[0], table, lengths)

    select = partial(ziggs.select_pages, q, summaries, table, lengths, page=page, top_k=setting.kept_pages)
    decode = partial(ziggs.decode, q, cache[0], cache[1], table, lengths)
    selection = select()

    def step() -> torch.Tensor:
        ziggs.summarise_pages(summaries, cache[0], table, lengths, new_tokens=1)
        return decode(selection=select())

    def exact(head: int, pages: torch.Tensor | slice) -> torch.Tensor:
        keys, values = (x[0, head].view(-1, page, dim)[pages].flatten(0, 1).to(stored).double() for x in (k, v))
        scores = q[0].view(kv_heads, -1, dim)[head].double() @ keys.mT * dim**-0.5
        return torch.matmul(scores.softmax(-1), values)

    def error() -> float:
        dense = torch.cat([exact(head, slice(None)) for head in range(kv_heads)])
        sparse = torch.cat([exact(head, pages[pages >= 0]) for head, pages in enumerate(selection[0])])
        return relative_error([decode(check=True)[0], step()[0]], [dense, sparse])

    ours: dict[str, Work] = {
        "sparse": partial(decode, selection=selection),
        "select": select,
        "step": step,
        "all": decode,
    }
    tensors = [q, *cache, table, lengths, summaries, torch.zeros_like(selection), torch.zeros_like(q)]
    return Contestants(ours, dense_peers(q, k, v), error, tensors)


def measure(setting: Setting, rounds: int) -> Result:
    ours, peers, error, _ = contestants(setting)
    assert error() < PEER_RELATIVE_ERROR
    times = in_turns(ours | peers, rounds)
    fastest = min(peers, key=lambda name: times[name])
    return {
        "Batch x tokens": f"{setting.batch} x {setting.tokens:,}",
        "Pages": "bf16" if setting.stored == torch.bfloat16 else "fp8",
        "Decode us": times["sparse"],
        "TB/s": setting.kept_bytes / times["sparse"] / 1e6,
        "Selection us": times["select"],
        "Step us": times["step"],
        "All pages us": times["all"],
        "Dense SDPA us": times[fastest],
        "Its backend": fastest,
        "SDPA over step": times[fastest] / times["step"],
    }


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = start_run(parser)
    settings = Setting(16, 131_072), Setting(16, 131_072, torch.float8_e4m3fn), Setting(1, 131_072), Setting(64, 8192)
    rows = [measure(setting, arguments.rounds) for setting in settings]
    print_table(rows)
    save(arguments, {"settings": rows})


if __name__ == "__main__":
    main()
