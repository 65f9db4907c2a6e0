import dense
import pytest
import torch
import ziggs

# In fp32 the products outweigh the passes over memory, so small masks are worth reordering and splitting.
PROBLEM = {"batch": 64, "heads": 4, "kv_heads": 2, "dtype": torch.float32}


def distances(queries, keys):
    return torch.arange(queries)[:, None] - torch.arange(keys)


def merged_attention(q, k, v, parts):
    outs = q.new_zeros(len(parts), *q.shape)
    sums = q.new_full(outs.shape[:-1], -torch.inf)
    for out, lse, (schedule, queries, keys) in zip(outs, sums, parts, strict=True):
        out[:, :, queries], lse[:, :, queries] = ziggs.attention(
            q[:, :, queries], k[:, :, keys], v[:, :, keys], schedule, return_lse=True
        )
    return (sums.softmax(0).nan_to_num()[..., None] * outs).sum(0), sums.logsumexp(0)


def test_parts_merge_to_attention_under_the_whole_mask():
    apart = distances(900, 1000)
    mask = torch.stack([(apart.abs() < window) | (apart % 19 == 0) for window in (20, 20, 30, 30)])
    mask[:, 77] = mask[:, :, 500] = False
    parts = ziggs.compile(mask).reorder(**PROBLEM)
    assert len(parts) > 1
    q, k, v = dense.inputs(1, queries=900, keys=1000)
    torch.testing.assert_close(merged_attention(q, k, v, parts), dense.attention(q, k, v, mask))


def test_a_shared_order_is_applied_once_around_many_layers():
    apart = distances(500, 500)
    mask = (apart >= 0) & (apart < 200) & (apart % 5 == 0)
    ((schedule, order, key_order),) = ziggs.compile(mask).reorder(shared=True, **PROBLEM)
    assert torch.equal(order, key_order)
    assert order.tolist() != sorted(order.tolist()) == list(range(500))
    x = torch.randn(1, 2, 500, 16)
    ours = x[:, :, order]
    for _ in range(2):
        x, ours = dense.attention(x, x, x, mask)[0], ziggs.attention(ours, ours, ours, schedule)
    torch.testing.assert_close(ours[:, :, order.argsort()], x)


def test_a_mask_of_full_blocks_stays_as_it_is():
    schedule = ziggs.compile(torch.eye(4, 6, dtype=torch.bool), block=32)
    (part,) = schedule.reorder()
    assert part.schedule == schedule
    assert (part.query_order.tolist(), part.key_order.tolist()) == (list(range(128)), list(range(192)))
    with pytest.raises(ziggs.InputError, match="128 queries and 192 keys"):
        schedule.reorder(shared=True)
    with pytest.raises(ziggs.InputError, match="h1000"):
        schedule.reorder(gpu="h1000")
    with pytest.raises(ziggs.InputError, match="dim"):
        schedule.reorder(dim=64)


def shuffled_band(queries, keys):
    """With some tokens that have no pair."""
    mask = (torch.arange(queries)[:, None] * keys // queries - torch.arange(keys)).abs() < 24
    mask[::97] = mask[:, ::89] = False
    return mask[torch.randperm(queries)][:, torch.randperm(keys)]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_learned_programs_gather_their_tokens(device, dtype):
    mask = shuffled_band(700, 610)
    sizes = {"batch": 16, "heads": 4, "kv_heads": 2, "head_dim": 64, "dtype": dtype}
    learned = ziggs.compile(mask).learn(**sizes).learn("backward", **sizes)
    assert [program["reordered"] for program in learned.programs] == [True] * 3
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
    options = {"dropout": 0.5, "seed": 1, "key_ranges": [[5, 600]]}
    found, expected = (ziggs.attention(q, k, v, each, **options) for each in (schedule, ziggs.compile(mask)))
    assert torch.equal(found, expected)
