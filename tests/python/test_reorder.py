import dense
import pytest
import torch
import ziggs

# In fp32 the products outweigh the passes over memory, so small masks are worth reordering and splitting.
PROBLEM = {"batch": 64, "heads": 4, "kv_heads": 2, "dtype": torch.float32}


def distances(queries, keys):
    return torch.arange(queries)[:, None] - torch.arange(keys)


def test_a_shared_order_is_applied_once_around_many_layers():
    apart = distances(500, 500)
    mask = (apart >= 0) & (apart < 200) & (apart % 5 == 0)
    schedule, order = ziggs.compile(mask).reorder(**PROBLEM)
    assert order.tolist() != sorted(order.tolist()) == list(range(500))
    x = torch.randn(1, 2, 500, 16)
    ours = x[:, :, order]
    for _ in range(2):
        x, ours = dense.attention(x, x, x, mask)[0], ziggs.attention(ours, ours, ours, schedule)
    torch.testing.assert_close(ours[:, :, order.argsort()], x)


def test_a_mask_of_full_blocks_stays_as_it_is():
    schedule = ziggs.compile(torch.eye(4, dtype=torch.bool), block=32)
    same, order = schedule.reorder()
    assert (same, order.tolist()) == (schedule, list(range(128)))
    with pytest.raises(ziggs.InputError, match="128 queries and 192 keys"):
        ziggs.compile(torch.eye(4, 6, dtype=torch.bool), block=32).reorder()
    with pytest.raises(ziggs.InputError, match="h1000"):
        schedule.reorder(gpu="h1000")
    with pytest.raises(ziggs.InputError, match="dim"):
        schedule.reorder(dim=64)


def shuffled_band(queries, keys):
    """With some tokens that have no pair."""
    mask = (torch.arange(queries)[:, None] * keys // queries - torch.arange(keys)).abs() < 24
    mask[::97] = mask[:, ::89] = False
    return mask[torch.randperm(queries)][:, torch.randperm(keys)]


def window_and_stride(queries, keys):
    apart = distances(queries, keys)
    mask = (apart.abs() < 20) | (apart % 19 == 0)
    mask[77] = mask[:, 500] = False
    return mask


@pytest.mark.parametrize(
    ("make_mask", "dtype", "parts"),
    [(shuffled_band, torch.bfloat16, 1), (shuffled_band, torch.float32, 1), (window_and_stride, torch.float32, 2)],
)
def test_learned_programs_gather_their_tokens(device, make_mask, dtype, parts):
    mask = make_mask(700, 610)
    sizes = {"batch": 16, "heads": 4, "kv_heads": 2, "head_dim": 64, "dtype": dtype}
    learned = ziggs.compile(mask).learn(**sizes).learn("backward", **sizes)
    assert [(program["reordered"], program["parts"]) for program in learned.programs] == [(True, parts)] * 3
    schedule = ziggs.Schedule.from_bytes(learned.to_bytes())
    assert torch.equal(schedule.to_dense()[0, 0], mask)

    q, k, v = dense.inputs(1, queries=700, keys=610, dim=64, dtype=dtype, device=device)
    tensors = [q * 4, k, v, torch.randn(4).to(q)]
    dense.assert_meets_bounds(
        lambda q, k, v, sinks: ziggs.attention(q, k, v, schedule, sink_logits=sinks),
        lambda q, k, v, sinks: dense.attention(q, k, v, mask, sinks)[0],
        tensors,
    )
    assert {plan.source for plan in schedule.plans} == {"schedule"}

    # These options go by the tokens' own positions.
    options = {"dropout": 0.5, "seed": 1, "key_ranges": [[5, 600]], "alibi_slopes": [0.02] * 4, "query_offset": 0}
    found, expected = (ziggs.attention(q, k, v, each, **options) for each in (schedule, ziggs.compile(mask)))
    torch.testing.assert_close(found, expected, atol=0.03 if dtype == torch.bfloat16 else 1e-5, rtol=0.02)


@pytest.mark.parametrize("gpu", ["a10", "h200"])
def test_the_cpu_follows_the_program_of_any_card(gpu):
    mask = shuffled_band(200, 200)
    schedule = ziggs.compile(mask).learn(gpu=gpu, head_dim=64, **PROBLEM)
    q, k, v = dense.inputs(1, queries=200, dim=64)
    torch.testing.assert_close(ziggs.attention(q, k, v, schedule, strict=True), dense.attention(q, k, v, mask)[0])


def test_the_sparse_operand_keeps_its_layout(device):
    given = learned = ziggs.compile(window_and_stride(700, 610))
    for op in ("sddmm", "spmm", "spmm-transposed"):
        learned = learned.learn(op, head_dim=64, **PROBLEM)
    assert [program["parts"] for program in learned.programs] == [2] * 3
    q, k, v = dense.inputs(1, queries=700, keys=610, dim=64, device=device)

    def products(schedule):
        sparse = ziggs.sddmm(q, k, schedule, scale=0.01)
        return sparse, ziggs.spmm(sparse, v, schedule), ziggs.spmm(sparse, q, schedule, transposed=True)

    torch.testing.assert_close(products(learned), products(given))
    assert {plan.source for plan in learned.plans} == {"schedule"}
