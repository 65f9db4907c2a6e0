import dense
import pytest
import torch
import ziggs
from conftest import needs_gpu
from ziggs import DynamicMask


def expand(blocks, block, queries, keys, causal=False, offset=0):
    mask = blocks.repeat_interleave(block, -2).repeat_interleave(block, -1)[..., :queries, :keys]
    return mask & (torch.arange(keys) <= torch.arange(queries)[:, None] + offset) if causal else mask


def listed(blocks):
    """In any order, with an entry twice."""
    indices = torch.arange(blocks.size(-1)).where(blocks, -1)[..., torch.randperm(blocks.size(-1))]
    return torch.cat([indices, indices[..., :1]], -1)


def check(dynamic, mask, tensors, **options):
    """Tokens that have no pair hold NaN."""
    q, k, v = tensors
    mask = mask.repeat_interleave(q.size(1) // mask.size(1), 1).to(q.device)
    unused = ~mask.unflatten(1, (k.size(1), -1)).any(2).any(2)[..., None]
    given = [q.masked_fill(~mask.any(3)[..., None], torch.nan), *(x.masked_fill(unused, torch.nan) for x in (k, v))]
    dense.assert_meets_bounds(
        lambda *x: ziggs.attention(*x, dynamic, **options),
        lambda *x: dense.attention(*x, mask)[0],
        tensors,
        given=given,
    )


@pytest.mark.parametrize(
    ("block", "planes", "dim", "dtype", "offset"),
    [
        (16, (2, 4), 64, torch.bfloat16, None),
        (16, (2, 2), 64, torch.float16, -20),
        (32, (1, 2), 128, torch.bfloat16, 37),
        (32, (2, 1), 32, torch.bfloat16, None),
        (32, (1, 4), 128, torch.bfloat16, 0),
        (64, (2, 1), 64, torch.float16, -50),
        (128, (1, 4), 128, torch.bfloat16, 60),
        (48, (1, 1), 24, torch.float32, 0),
    ],
)
def test_blocks_and_indices(device, block, planes, dim, dtype, offset):
    queries, keys, causal = 333, 410, offset is not None
    blocks = torch.rand(*planes, -(-queries // block), -(-keys // block)) < 0.5
    tensors = dense.inputs(queries=queries, keys=keys, dim=dim, dtype=dtype, device=device)
    mask = expand(blocks, block, queries, keys, causal, offset)
    for make, data in ((DynamicMask.from_blocks, blocks), (DynamicMask.from_indices, listed(blocks))):
        dynamic = make(data.to(device), block=block, causal=causal)
        check(dynamic, mask, tensors, query_offset=offset)
        assert torch.equal(dynamic.compile(queries, keys, query_offset=offset or 0).to_dense(), mask)


@pytest.mark.parametrize("causal", [False, True])
def test_documents(device, causal):
    offsets = torch.tensor([[0, 1, 1, 30, 290, 295, 500], [70, 128, 400, 431, 431, 431, 431]])
    ids = torch.searchsorted(offsets, torch.arange(500).repeat(2, 1), right=True)
    mask = ((ids[:, :, None] == ids[:, None]) & (ids % offsets.size(1) != 0)[:, None])[:, None]
    tensors = dense.inputs(queries=500, dim=64, dtype=torch.bfloat16, device=device)
    check(DynamicMask.from_documents(offsets.to(device), causal=causal), mask.tril() if causal else mask, tensors)


def test_options_and_the_compiler(device):
    blocks = torch.rand(5, 5, device=device) < 0.6
    q, k, v = dense.inputs(queries=80, device=device, requires_grad=True)
    options = {"key_ranges": torch.tensor([[3, 80], [0, 41]], device=device), "soft_cap": 5.0}

    def attend(q, blocks):
        return ziggs.attention(q, k, v, DynamicMask.from_blocks(blocks, block=16), **options)

    found = torch.compile(attend, fullgraph=True, backend="aot_eager")(q, blocks)
    expected = ziggs.attention(q, k, v, ziggs.compile(blocks, block=16, causal=False), **options)
    torch.testing.assert_close(*((out, torch.autograd.grad(out.sum(), (q, k, v))) for out in (found, expected)))


def test_a_mask_that_changes_before_backward_is_noticed(device):
    blocks = torch.ones(2, 2, dtype=torch.bool, device=device)
    out = ziggs.attention(
        *dense.inputs(queries=32, device=device, requires_grad=True), DynamicMask.from_blocks(blocks, block=16)
    )
    blocks[0, 0] = False
    with pytest.raises(RuntimeError, match="inplace"):
        out.sum().backward()


def test_an_index_out_of_range_is_reported(device):
    q, k, v = dense.inputs(queries=64, device=device)
    indices = torch.zeros(2, 1, 4, 2, dtype=torch.int64, device=device)
    indices[1, 0, 2, 1] = 2**32
    falling = torch.tensor([[0, 64, 64], [0, 40, 30]], device=device)
    for mask, cause, rows in (
        (DynamicMask.from_indices(indices, block=16), r"index at \[1, 0, 2, 1\]", slice(32, 48)),
        (DynamicMask.from_documents(falling), "offset 2 of batch item 1 is 30", slice(64)),
    ):
        with pytest.raises(ziggs.InputError, match=cause):
            mask.compile(64, 64) if q.is_cuda else ziggs.attention(q, k, v, mask)
        if q.is_cuda:
            poisoned = torch.zeros_like(q, dtype=torch.bool)
            poisoned[1, :, rows] = True
            assert torch.equal(ziggs.attention(q, k, v, mask).isnan(), poisoned)


@pytest.mark.parametrize(
    ("shape", "settings", "cause"),
    [
        ((4, 4), {"block": 16}, r"must be \[1, 1, 4, 5\]"),
        ((3, 4, 5), {"block": 16}, "3 heads"),
        ((8, 10), {"block": 8}, "multiple of 16"),
        ((4, 5), {"block": 16, "causal": True}, "query_offset"),
    ],
)
def test_a_mask_that_does_not_fit_is_refused(device, shape, settings, cause):
    mask = DynamicMask.from_blocks(torch.ones(shape, dtype=torch.bool, device=device), **settings)
    with pytest.raises(ziggs.InputError, match=cause):
        ziggs.attention(*dense.inputs(queries=64, keys=80, device=device), mask)


@needs_gpu
def test_a_cuda_graph_follows_the_mask():
    """With many more tasks than thread blocks, and many pages in each."""
    q, k, v = dense.inputs(queries=4096, dim=64, dtype=torch.bfloat16, device="cuda", requires_grad=True)
    blocks = torch.rand(2, 4, 256, 256, device="cuda") < 0.3

    def step(mask):
        out = ziggs.attention(q, k, v, mask)
        return out.detach(), *torch.autograd.grad(out, (q, k, v), q.detach())

    with torch.cuda.stream(stream := torch.cuda.Stream()):
        stream.wait_stream(torch.cuda.default_stream())
        step(dynamic := DynamicMask.from_blocks(blocks, block=16))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
        found = step(dynamic)
    for density in (0.05, 1):
        blocks.copy_(torch.rand_like(blocks, dtype=torch.float32) < density)
        graph.replay()
        torch.testing.assert_close(found, step(dynamic.compile(4096, 4096)), atol=0.03, rtol=0.02)
        assert all(map(torch.equal, found, step(dynamic)))


@needs_gpu
@pytest.mark.parametrize(("block", "dim"), [(16, 64), (64, 128), (32, 256)])
def test_a_sink_block_under_grouped_heads(block, dim):
    """Backward splits the sink's task, and leaves most others whole."""
    tensors = dense.inputs(batch=1, heads=8, kv_heads=1, queries=2000, dim=dim, dtype=torch.bfloat16, device="cuda")
    rows = -(-2000 // block)
    blocks = torch.eye(rows, dtype=torch.bool)[None, None] | (torch.arange(rows) == 0)
    dynamic = DynamicMask.from_blocks(blocks.cuda(), block=block, causal=True)
    check(dynamic, expand(blocks, block, 2000, 2000, causal=True), tensors)


def test_more_key_heads_than_query_heads_are_refused(device):
    q, k = (torch.randn(1, heads, 32, 16, device=device) for heads in (2, 4))
    mask = DynamicMask.from_blocks(torch.ones(1, 4, 2, 2, dtype=torch.bool, device=device), block=16)
    with pytest.raises(ziggs.InputError, match="multiple of"):
        ziggs.attention(q, k, k, mask)
