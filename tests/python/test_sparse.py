import io

import dense
import pytest
import torch
import ziggs
from dense import DTYPES, inputs, random_mask


def block_schedule(*planes, block):
    return ziggs.compile(torch.rand(*planes, 5, 5) < 0.6, block=block, tokens=5 * block - block // 3, causal=True)


def to_dense(sparse, schedule, heads):
    """Reads each head as the BSR matrix that `block_layout` describes."""
    items, own_heads, queries, keys = schedule.shape
    offsets, columns = schedule.block_layout()
    side = -(-queries // schedule.block)
    grid = sparse.new_zeros(len(sparse), heads, side, side, schedule.block, schedule.block)
    for item in range(len(sparse)):
        first = 0
        for head in range(heads):
            own = offsets[(item % items * own_heads + head % own_heads) * side :][: side + 1]
            count = own[-1] - own[0]
            grid[item, head, torch.repeat_interleave(own.diff()), columns[own[0] : own[-1]]] = sparse[item, first:][
                :count
            ]
            first += count
    return grid.transpose(3, 4).flatten(4).flatten(2, 3)[..., :queries, :keys]


def wide(x):
    return x.to(torch.promote_types(x.dtype, torch.float32))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("planes", "block"), [((), 16), ((4,), 3), ((2, 4), 32)])
def test_products_and_their_gradients(device, dtype, planes, block):
    schedule = block_schedule(*planes, block=block)
    mask = schedule.to_dense().to(device)
    q, k, _ = inputs(queries=schedule.shape[2], dim=20, dtype=dtype, device=device)
    dense.assert_meets_bounds(
        lambda q, k: to_dense(ziggs.sddmm(q, k, schedule, scale=0.3), schedule, 4),
        lambda q, k: (wide(q) @ wide(k).repeat_interleave(2, 1).mT * 0.3 * mask).to(q.dtype),
        [q, k],
    )
    sparse = torch.randn_like(ziggs.sddmm(q, k, schedule))
    dense.assert_meets_bounds(
        lambda s, k: ziggs.spmm(s, k, schedule),
        lambda s, k: (wide(to_dense(s, schedule, 4) * mask) @ wide(k).repeat_interleave(2, 1)).to(k.dtype),
        [sparse, k],
    )
    dense.assert_meets_bounds(
        lambda s, q: ziggs.spmm(s, q, schedule, transposed=True),
        lambda s, q: (wide(to_dense(s, schedule, 4) * mask).mT @ wide(q)).to(q.dtype),
        [sparse, q],
    )


@pytest.mark.parametrize(("planes", "block"), [((), 16), ((4,), 1), ((2, 1), 24)])
def test_the_three_steps_equal_attention(device, planes, block):
    schedule = block_schedule(*planes, block=block)
    dense.assert_meets_bounds(
        lambda q, k, v: ziggs.spmm(ziggs.softmax(ziggs.sddmm(q, k, schedule), schedule, scale=0.25), v, schedule),
        lambda *x: dense.attention(*x, schedule.to_dense())[0],
        inputs(queries=schedule.shape[2], device=device),
    )


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_softmax_ignores_the_gradients_of_dead_pairs(device, dtype):
    schedule = ziggs.compile(torch.ones(1, 1), block=16, causal=True)
    live = schedule.to_dense().to(device)
    dense.assert_meets_bounds(
        lambda s: ziggs.softmax(s, schedule, scale=-0.5).mul(torch.where(live, 1, torch.nan).to(dtype)).nan_to_num(),
        lambda s: (wide(s) * -0.5).masked_fill(~live, -torch.inf).softmax(-1).to(s.dtype),
        [torch.randn(2, 3, 16, 16, dtype=dtype, device=device)],
    )


def test_an_empty_mask_gives_zeros(device):
    schedule = ziggs.compile(torch.zeros(2, 2, dtype=torch.bool), block=16)
    q, k, v = inputs(heads=2, queries=32, device=device)
    assert not ziggs.spmm(ziggs.softmax(ziggs.sddmm(q, k, schedule), schedule), v, schedule).any()


def test_operands_that_do_not_fit_are_named():
    schedule = ziggs.compile(torch.eye(2), block=16)
    _, _, v = inputs(queries=32)
    with pytest.raises(ziggs.InputError, match="7 blocks, but each head has 2"):
        ziggs.spmm(torch.zeros(2, 7, 16, 16), v, schedule)
    with pytest.raises(ziggs.InputError, match=r"sparse has the shape \[2, 8, 8, 8\].*\[2, 8, 16, 16\]"):
        ziggs.spmm(torch.zeros(2, 8, 8, 8), v, schedule)
    with pytest.raises(ziggs.InputError, match=r"x has the shape \[3, 31\]"):
        ziggs.linear(torch.zeros(3, 31), torch.zeros(2, 16, 16), schedule)


@pytest.mark.parametrize("block", [4, 16])
def test_a_pruned_layer_trains_as_its_dense_one(device, block):
    schedule = ziggs.compile(torch.rand(5, 7) < 0.5, block=block, tokens=(5 * block - 1, 7 * block - 2))
    mask = schedule.to_dense()[0, 0].to(device)
    full = torch.nn.Linear(mask.size(1), mask.size(0), device=device)
    pruned = ziggs.nn.BlockSparseLinear(full, schedule)
    optimizer = torch.optim.SGD([*full.parameters(), *pruned.parameters()], 0.5)
    for tokens in 5, 1, 33:
        x = torch.randn(2, tokens, mask.size(1), device=device, requires_grad=True)
        outputs = pruned(x), torch.nn.functional.linear(x, full.weight * mask, full.bias)
        gradients = [torch.autograd.grad(out.square().sum(), x, retain_graph=True) for out in outputs]
        torch.testing.assert_close(*outputs)
        torch.testing.assert_close(*gradients)
        optimizer.zero_grad()
        sum(out.square().mean() for out in outputs).backward()
        optimizer.step()


def test_a_layer_with_no_tokens_gives_gradients_of_zero(device):
    layer = ziggs.nn.BlockSparseLinear(torch.nn.Linear(16, 8), ziggs.compile(torch.eye(1, 2), block=8)).to(device)
    with torch.autocast(device.type, torch.bfloat16):
        out = layer(torch.zeros(0, 3, 16, device=device))
    assert (out.shape, out.dtype) == ((0, 3, 8), torch.bfloat16)
    assert not any(gradient.any() for gradient in torch.autograd.grad(out.sum(), [layer.weight, layer.bias]))


def test_a_layers_state_holds_its_mask():
    mask = random_mask(32, 32)
    saved, other = (ziggs.nn.BlockSparseLinear(torch.nn.Linear(32, 32), ziggs.compile(m)) for m in (mask, mask.T))
    file = io.BytesIO()
    torch.save(saved.state_dict(), file)
    other.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    x = torch.randn(3, 32)
    assert torch.equal(other(x), saved(x))


def test_spare_blocks_stay_zero_at_a_wide_dim(device):
    schedule = ziggs.compile(torch.stack([torch.ones(4, 4), torch.eye(4)]).bool()[:, None], block=16)
    q = torch.ones(2, 1, 64, 300, dtype=torch.bfloat16, device=device)
    torch.full((2**14,), torch.nan, device=device)  # The workspace is likely to take its place.
    out = ziggs.sddmm(q, q, schedule, scale=1)
    assert (out[0] == 300).all() and (out[1, :4] == 300).all() and (out[1, 4:] == 0).all()
