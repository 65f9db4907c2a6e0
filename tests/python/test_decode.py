from dataclasses import dataclass
from itertools import accumulate

import dense
import pytest
import torch
import ziggs
from conftest import needs_gpu

FP8 = torch.float8_e4m3fn


def ints(values, device):
    return torch.tensor(values, dtype=torch.int32, device=device)


@dataclass
class Cache:
    """Requests in shuffled pages, with the tokens before the heads in memory. All that no request holds is NaN."""

    device: torch.device
    sizes: tuple = (300, 1, 97, 0, 64)
    page: int = 32
    dtype: torch.dtype = torch.bfloat16
    stored: torch.dtype | None = None
    heads: tuple = (6, 2)
    dims: tuple = (64, 64)

    def __post_init__(self):
        self.width = -(-max(self.sizes) // self.page)
        table = torch.randperm(len(self.sizes) * self.width).view(-1, self.width)
        self.tokens, halves = [], []
        for dim in self.dims:
            tokens = (
                torch.randn(len(table), self.width * self.page, self.heads[1], dim)
                .to(self.stored or self.dtype)
                .float()
            )
            for request, size in enumerate(self.sizes):
                tokens[request, size:] = torch.nan
            pages = tokens.view(table.numel(), self.page, self.heads[1], dim)[table.flatten().argsort()]
            halves.append(pages.to(self.stored or self.dtype).to(self.device).transpose(1, 2))
            self.tokens.append(tokens.to(self.dtype).transpose(1, 2))
        self.k, self.v = halves
        self.table, self.lengths = table.int().to(self.device), ints(self.sizes, self.device)

    def queries(self, count):
        return torch.randn(count, self.heads[0], self.dims[0]).to(self.device, self.dtype)

    def decode(self, q, **options):
        return ziggs.decode(q, self.k, self.v, self.table, self.lengths, **options)

    def summaries(self, parts):
        summaries = torch.zeros(
            self.k.size(0), self.heads[1], parts, self.dims[0], dtype=self.dtype, device=self.device
        )
        ziggs.summarise_pages(summaries, self.k, self.table, self.lengths)
        return summaries

    def select(self, q, summaries, **options):
        return ziggs.select_pages(q, summaries, self.table, self.lengths, page=self.page, **options)

    def random_selection(self):
        selection = torch.full((len(self.sizes), self.heads[1], 5), -1, dtype=torch.int32)
        for request, size in enumerate(self.sizes):
            for row in selection[request]:
                pages = torch.randperm(-(-size // self.page))[:4]
                row[torch.randperm(5)[: len(pages)]] = pages.int()
        return selection.to(self.device)

    def check(self, q, runs, found, selection=None, is_dense=None, scale=None):
        """Against float64, within twice the baseline's error."""
        out, lse = (x.cpu() for x in found)
        errors, allowed = [], []
        for request, (size, end, count) in enumerate(zip(self.sizes, accumulate(runs), runs, strict=True)):
            if count == 0:
                continue
            mask = torch.ones(self.heads[0], count, max(size, 1), dtype=torch.bool).tril(size - count)
            if selection is not None and not (is_dense and is_dense[request]):
                kept = (torch.arange(mask.size(2)) // self.page == selection[request].cpu()[..., None]).any(1)
                mask &= kept.repeat_interleave(self.heads[0] // self.heads[1], 0)[:, None]
            tensors = (
                q[end - count : end].cpu().transpose(0, 1)[None],
                *(x[request, None, :, : mask.size(2)].nan_to_num() for x in self.tokens),
            )
            exact, exact_lse = dense.attention(*(x.double() for x in tensors), mask, scale=scale)
            allowed.append((dense.attention(*tensors, mask, scale=scale)[0] - exact).abs().max())
            errors.append((out[end - count : end].transpose(0, 1) - exact).abs().max())
            torch.testing.assert_close(lse[end - count : end].T, exact_lse[0].float(), atol=1e-4, rtol=1e-5)
        assert torch.stack(errors).max() <= 1e-5 + 2 * max(allowed)


CACHES = [
    {},
    {"dtype": torch.float16, "page": 16, "heads": (20, 1), "dims": (80, 48)},
    {"sizes": (2500, 700, 33), "page": 64, "heads": (8, 2), "dims": (128, 128)},
    {"stored": FP8, "page": 48, "dims": (128, 128)},
    {"stored": FP8, "dtype": torch.float16, "heads": (2, 2), "dims": (16, 80)},
    {"heads": (2, 1), "dims": (256, 256)},
]


@pytest.mark.parametrize("options", CACHES)
def test_decode_attends_the_selected_pages(device, options):
    cache = Cache(device, **options)
    count = len(cache.sizes)
    selection, is_dense = cache.random_selection(), [request == 1 or request == 2 for request in range(count)]
    for run, scale in (1, None), (3, 4.0):
        q, runs = cache.queries(count * run), [run] * count
        given = {"return_lse": True, "check": True, "scale": scale}
        cache.check(q, runs, cache.decode(q, **given), scale=scale)
        cache.check(q, runs, cache.decode(q, selection=selection, **given), selection, scale=scale)
        found = cache.decode(q, selection=selection, dense=torch.tensor(is_dense, device=device), **given)
        cache.check(q, runs, found, selection, is_dense, scale)


def test_queries_may_be_ragged_and_padded(device):
    cache, runs = Cache(device), [41, 1, 0, 2, 64]
    q, selection = cache.queries(sum(runs) + 3), cache.random_selection()
    q[-3:] = torch.nan
    offsets = ints([0, *accumulate(runs)], device)
    out, lse = cache.decode(q, query_offsets=offsets, selection=selection, return_lse=True, check=True)
    cache.check(q, runs, (out, lse), selection)
    assert not out[-3:].any()
    assert lse[-3:].isneginf().all()
    assert torch.equal(out, cache.decode(q, query_offsets=offsets, selection=selection))


def test_chunked_prefill_and_then_decode_equal_attention_in_one_go(device):
    cache = Cache(device, sizes=(150,))
    q, pieces, begin = cache.queries(150), [], 0
    for end in (70, 128, 148, 149, 150):
        cache.lengths.fill_(end)
        pieces.append(cache.decode(q[begin:end], return_lse=True))
        begin = end
    cache.check(q, [150], [torch.cat(each) for each in zip(*pieces, strict=True)])


def test_stored_keys_and_values_have_scales(device):
    cache = Cache(device, stored=FP8, dims=(128, 128))
    q = cache.queries(5)
    assert torch.equal(cache.decode(q, scale=0.5, key_scale=0.25, value_scale=4), 4 * cache.decode(q, scale=0.125))


@pytest.mark.parametrize(
    ("name", "at", "value", "message"),
    [
        ("selection", (2, 1, 0), 4, "request 2: selection names"),
        ("selection", (2, 1, 0), -2, "request 2: selection names"),
        ("table", (2, 1), 2**31 - 1, "request 2: page_table names"),
        ("table", (2, 1), -1, "request 2: page_table names"),
        ("lengths", 2, 321, "request 2: its length"),
        ("lengths", 2, -1, "request 2: its length"),
        ("offsets", 3, 1, "query_offsets must"),
        ("offsets", 5, 6, "query_offsets must"),
        ("offsets", 0, -(2**31), "query_offsets must"),
    ],
)
def test_an_index_out_of_range_gives_nan_and_is_reported(device, name, at, value, message):
    cache = Cache(device)
    q, offsets, summaries = cache.queries(5), ints(range(6), device), cache.summaries(2)
    selection = cache.select(q, summaries, top_k=4)
    right = cache.decode(q, query_offsets=offsets, selection=selection, check=True)
    {"selection": selection, "table": cache.table, "lengths": cache.lengths, "offsets": offsets}[name][at] = value
    if name != "selection":
        selection = cache.select(q, cache.summaries(2), top_k=4, query_offsets=offsets)
    right[slice(None) if name == "offsets" else 2, 3 if name == "selection" else 0 :] = torch.nan
    found = cache.decode(q, query_offsets=offsets, selection=selection)
    torch.testing.assert_close(found, right, rtol=0, atol=0, equal_nan=True)
    with pytest.raises(ziggs.InputError, match=message):
        cache.decode(q, query_offsets=offsets, selection=selection, check=True)


@pytest.mark.parametrize("stored", [None, FP8])
def test_summaries_cover_the_full_pages_or_only_the_new_ones(device, stored):
    cache = Cache(device, stored=stored)
    k = cache.k.float()
    means, ranges = k.mean(2, keepdim=True), torch.stack([k.amax(2), k.amin(2)], 2)
    torch.testing.assert_close(cache.summaries(1), means.nan_to_num().to(cache.dtype))
    assert torch.equal(cache.summaries(2), ranges.nan_to_num().to(cache.dtype))
    for new_tokens, pages in (0, []), (1, [(4, 1)]), (34, [(0, 8), (2, 1), (2, 2), (4, 0), (4, 1)]):
        summaries = torch.zeros_like(ranges, dtype=cache.dtype)
        ziggs.summarise_pages(summaries, cache.k, cache.table, cache.lengths, new_tokens=new_tokens)
        assert summaries.flatten(1).any(1).nonzero()[:, 0].tolist() == sorted(int(cache.table[at]) for at in pages)


@pytest.mark.parametrize("options", [{"top_k": 7}, {"top_k": 30, "mass": 0.4, "scale": 1.0}])
@pytest.mark.parametrize("heads", [(2, 2), (6, 1)])
def test_pages_are_selected_as_blocks_are(device, heads, options):
    cache, runs = Cache(device, sizes=(5000, 1, 97, 0, 640), page=16, heads=heads), [1, 1, 16, 0, 5]
    q, ends = cache.queries(sum(runs)), list(accumulate(runs))
    selection = cache.select(q, cache.summaries(2), query_offsets=ints([0, *ends], device), local_pages=2, **options)
    for request, (size, end, count) in enumerate(zip(cache.sizes, ends, runs, strict=True)):
        wanted = [[]] * heads[1]
        if count:
            own = q[end - count : end].cpu().transpose(0, 1)[None], cache.tokens[0][request, None, :, :size]
            shared = {"block": 16, "score": "min_max", "causal": True, "share_heads": True, "local_blocks": 2}
            kept = ziggs.select_blocks(*own, query_offset=size - count, look_ahead=True, **shared, **options)
            wanted = [row.nonzero()[:, 0].tolist() for row in kept[0, :: heads[0] // heads[1], 0]]
        assert selection[request].tolist() == [row + [-1] * (options["top_k"] - len(row)) for row in wanted]


def test_a_long_run_of_queries_keeps_all_its_own_pages(device):
    cache = Cache(device, sizes=(300,))
    assert cache.select(cache.queries(100), cache.summaries(1), top_k=3).tolist() == [[[0, 6, 7, 8, 9, -1]] * 2]


def test_a_step_traces_as_one_graph():
    cache = Cache(torch.device("cpu"), dtype=torch.float32)

    def step(q, summaries):
        ziggs.summarise_pages(summaries, cache.k, cache.table, cache.lengths)
        return cache.decode(q, selection=cache.select(q, summaries, top_k=3))

    q, summaries = cache.queries(5), cache.summaries(2)
    assert torch.equal(torch.compile(step, fullgraph=True, backend="aot_eager")(q, 0 * summaries), step(q, summaries))


@needs_gpu
def test_a_cuda_graph_follows_new_lengths_and_queries():
    cache = Cache(torch.device("cuda"))
    q, summaries = cache.queries(5), cache.summaries(2)

    def step():
        ziggs.summarise_pages(summaries, cache.k, cache.table, cache.lengths, new_tokens=1)
        return cache.decode(q, selection=cache.select(q, summaries, top_k=4)), ziggs.topk(q, 3).indices

    step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        found = step()
    cache.lengths //= 2
    q.normal_()
    graph.replay()
    torch.testing.assert_close(found, step(), rtol=0, atol=0)


def test_a_misspelt_option_is_refused():
    cache = Cache(torch.device("cpu"))
    with pytest.raises(TypeError, match="selected is not an option"):
        cache.decode(cache.queries(5), selected=None)


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("7 tokens, which 5 requests cannot share", lambda c, q: c.decode(c.queries(7))),
        ("query heads is 5", lambda c, q: c.decode(q[:, :5])),
        ("k is bfloat16, but it must be float16", lambda c, q: c.decode(q.half())),
        ("q has the strides", lambda c, q: c.decode(q.repeat(1, 1, 2)[..., ::2])),
        ("scale is 0", lambda c, q: c.decode(q, scale=0)),
        ("no gradient", lambda c, q: c.decode(q.requires_grad_())),
        ("selection is int64", lambda c, q: c.decode(q, selection=c.random_selection().long())),
        ("selection has no columns", lambda c, q: c.decode(q, selection=c.random_selection()[..., :0])),
        ("lengths has the shape", lambda c, q: ziggs.decode(q, c.k, c.v, c.table, c.lengths[1:])),
        ("v has the shape", lambda c, q: ziggs.decode(q, c.k, c.v[1:], c.table, c.lengths)),
        ("tokens in a page is 8", lambda c, q: ziggs.decode(q, c.k[:, :, :8], c.v[:, :, :8], c.table, c.lengths)),
        ("parts in a summary is 3", lambda c, q: c.summaries(3)),
        ("top_k, which includes", lambda c, q: c.select(q, c.summaries(1), top_k=1)),
        ("local_pages is 0", lambda c, q: c.select(q, c.summaries(1), top_k=4, local_pages=0)),
    ],
)
def test_bad_arguments_are_refused_by_name(message, call):
    cache = Cache(torch.device("cpu"))
    with pytest.raises(ziggs.InputError, match=message):
        call(cache, cache.queries(5))
