import sys

import dense
import pytest
import torch
import ziggs
from conftest import needs_gpu
from dense import DTYPES, inputs, random_mask


def check(tensors, mask, schedule=None, reference=None, given=None, **options):
    schedule = schedule or ziggs.compile(mask)
    dense.assert_meets_bounds(
        lambda q, k, v, *sinks: ziggs.attention(q, k, v, schedule, sink_logits=next(iter(sinks), None), **options),
        lambda q, k, v, *sinks: dense.attention(q, k, v, mask, *sinks, **(reference or {}))[0],
        tensors,
        given=given,
    )


def causal(tokens):
    return torch.ones(tokens, tokens, dtype=torch.bool).tril()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("planes", [(), (4,), (2, 1), (2, 4)])
@pytest.mark.parametrize("deviation", [1, 8])
def test_random_masks(device, dtype, planes, deviation):
    q, k, v = inputs(queries=150, keys=203, dim=64, dtype=dtype, device=device)
    check([q * deviation, k * deviation, v], random_mask(*planes, 150, 203))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("queries", "keys", "dim"), [(130, 1, 8), (33, 1, 128), (130, 2, 8), (5, 200, 8), (5, 17, 64)])
def test_rows_with_one_large_weight(device, dtype, queries, keys, dim):
    q, k, v = inputs(1, queries=queries, keys=keys, dim=dim, dtype=dtype, device=device)
    check([q * 8, k * 8, v], torch.ones(queries, keys, dtype=torch.bool))


@pytest.mark.parametrize(("dim", "value_dim"), [(72, 72), (80, 80), (96, 96), (256, 256), (192, 128)])
def test_head_dims(device, dim, value_dim):
    check(inputs(dim=dim, value_dim=value_dim, dtype=torch.bfloat16, device=device), random_mask(70, 70))


def test_1025_causal_tokens(device):
    tensors = inputs(1, 2, 2, 1025, dim=64, dtype=torch.bfloat16, device=device)
    check(tensors, causal(1025), ziggs.compile({"pattern": "causal", "tokens": 1025}))


def test_a_mask_for_each_of_12_heads_on_2(device):
    check(inputs(1, 12, 2, 130, dtype=torch.float16, device=device), random_mask(12, 130, 130))


def test_split_global_rows(device):
    schedule = ziggs.compile({"pattern": "longformer", "tokens": 2048, "window": 32})
    check(inputs(1, 1, 1, 2048, dtype=torch.bfloat16, device=device), schedule.to_dense(), schedule)


def test_one_key_with_a_very_low_score(device):
    q, k = (torch.full((1, 1, 1, 128), value, dtype=torch.bfloat16, device=device) for value in (20, -20))
    v = torch.randn_like(q)
    assert torch.equal(ziggs.attention(q, k, v, ziggs.compile([[True]])), v)


def test_unused_tokens_may_hold_nan(device):
    mask = random_mask(70, 70)
    tensors = inputs(dtype=torch.bfloat16, device=device)
    q, k, v = poisoned = [x.clone() for x in tensors]
    q[:, :, ~mask.any(1)] = k[:, :, ~mask.any(0)] = v[:, :, ~mask.any(0)] = torch.nan
    check(tensors, mask, given=poisoned)


def test_strides_and_repeats_give_the_same_bits(device):
    schedule = ziggs.compile(random_mask(70, 70))
    packed = torch.randn(2, 70, 3, 4, 33, dtype=torch.bfloat16, device=device)
    views = [x.transpose(1, 2)[..., 1:] for x in packed.unbind(2)]
    upstream = torch.randn_like(views[0])
    first, second = (
        dense.outputs_and_gradients(lambda *x: ziggs.attention(*x, schedule), tensors, upstream)
        for tensors in (views, [x.contiguous() for x in views])
    )
    assert all(map(torch.equal, first, second))
    assert first[0].transpose(1, 2).is_contiguous()


def test_the_log_sum_exp_and_its_gradient(device):
    mask = random_mask(70, 70)
    schedule = ziggs.compile(mask)
    tensors = inputs(device=device)
    lse = ziggs.attention(*tensors, schedule, return_lse=True)[1]
    torch.testing.assert_close(lse, dense.attention(*tensors, mask)[1])

    def joined(out, lse):
        return out + lse.nan_to_num(neginf=0)[..., None]

    dense.assert_meets_bounds(
        lambda *x: joined(*ziggs.attention(*x, schedule, return_lse=True)),
        lambda *x: joined(*dense.attention(*x, mask)),
        tensors,
    )


@pytest.mark.parametrize("scale", [0.3, -0.1, 0.0])
def test_scale(device, scale):
    check(inputs(device=device), random_mask(70, 70), reference={"scale": scale}, scale=scale)


@pytest.mark.parametrize("dtype", DTYPES)
def test_padding_on_either_side(device, dtype):
    ranges = torch.tensor([[0, 70], [23, 70], [0, 41], [17, 18], [30, 30]])
    real = (torch.arange(70) >= ranges[:, :1]) & (torch.arange(70) < ranges[:, 1:])
    mask = random_mask(70, 70, density=0.9)
    tensors = inputs(5, dtype=dtype, device=device)
    poisoned = [x.masked_fill(~real[:, None, :, None].to(device), torch.nan) for x in tensors]
    padded = mask & real[:, None, :, None] & real[:, None, None, :]
    check(
        tensors, padded, ziggs.compile(mask), given=poisoned, query_ranges=ranges.to(device), key_ranges=ranges.tolist()
    )


def test_a_range_may_end_far_past_the_tokens(device):
    check(inputs(device=device), causal(70), key_ranges=[[0, sys.maxsize], [0, 2**32 + 5]])


@pytest.mark.parametrize("dtype", DTYPES)
def test_soft_cap_alibi_and_sinks_in_a_chunk(device, dtype):
    mask = random_mask(4, 100, 100) & causal(100)
    slopes = 2.0 ** -torch.arange(1, 5, device=device)
    bias = -slopes[:, None, None] * (torch.arange(37, 80)[:, None] - torch.arange(80)).abs().to(device)
    q, k, v = inputs(queries=43, keys=80, dtype=dtype, device=device)
    options = {"soft_cap": 5.0, "alibi_slopes": slopes, "query_offset": 37}
    reference = {"soft_cap": 5.0, "bias": bias}
    check([q * 4, k, v, torch.randn(4).to(q)], mask[:, 37:80, :80], ziggs.compile(mask), reference, **options)


def dropped(schedule, seed, device="cpu", tokens=128, first=0):
    """What dropout multiplies each weight by. With Q = 0 and V = I, the output is the weights."""
    eye = torch.eye(tokens, device=device).expand(2, 2, -1, -1)
    arguments = eye.new_zeros(2, 4, tokens - first, tokens), eye, eye, schedule
    plain = ziggs.attention(*arguments, query_offset=first)
    return (ziggs.attention(*arguments, query_offset=first, dropout=0.25, seed=seed) / plain).nan_to_num(0).cpu()


def test_dropout_goes_by_position_and_seed(device):
    full = ziggs.compile(torch.ones(128, 128, dtype=torch.bool))
    kept = dropped(full, 1)
    assert torch.allclose(kept[kept != 0], torch.tensor(4 / 3))
    assert (kept == 0).float().mean() == pytest.approx(0.25, abs=0.01)
    for other in dropped(full, 2), kept.roll(1, 0), kept.roll(1, 1), kept.roll(1, 2), kept.roll(1, 3):
        assert ((kept == 0) & (other == 0)).float().mean() == pytest.approx(0.25**2, abs=0.005)
    mask = random_mask(4, 128, 128)
    assert torch.equal(dropped(ziggs.compile(mask), 1, device, first=21) != 0, ((kept != 0) & mask)[:, :, 21:])
    check(inputs(queries=128, device=device), mask, reference={"kept": kept.to(device)}, dropout=0.25, seed=1)


def test_dropout_draws_its_seed_from_pytorch():
    arguments = *inputs(), ziggs.compile(causal(70))
    torch.manual_seed(1)
    first, second = (ziggs.attention(*arguments, dropout=0.5) for _ in range(2))
    torch.manual_seed(1)
    assert torch.equal(ziggs.attention(*arguments, dropout=0.5), first)
    assert not torch.equal(first, second)


def test_a_seed_may_be_unsigned():
    arguments = *inputs(), ziggs.compile(causal(70))
    assert torch.equal(*(ziggs.attention(*arguments, dropout=0.5, seed=seed) for seed in (2**64 - 1, -1)))


def test_crop(device):
    mask = random_mask(200, 200)
    check(inputs(device=device), mask[:70, :70], ziggs.compile(mask), crop=True)


def test_chunks_equal_one_call(device):
    schedule = ziggs.compile({"pattern": "sinks", "tokens": 100, "sinks": 3, "window": 20})
    q, k, v = inputs(queries=100, device=device)
    chunks = [
        ziggs.attention(q[:, :, begin:end], k[:, :, :end], v[:, :, :end], schedule, query_offset=begin)
        for begin, end in [(0, 37), (37, 98), (98, 99), (99, 100)]
    ]
    torch.testing.assert_close(torch.cat(chunks, 2), ziggs.attention(q, k, v, schedule))


@pytest.mark.parametrize(
    ("sizes", "options", "message"),
    [
        ({"queries": 64}, {}, "q has 64 queries and k has 64 keys.* 70 and 70.*crop=True"),
        ({"queries": 140}, {"crop": True}, "140 queries.*block="),
        ({"queries": 1, "keys": 70}, {"crop": True}, "query_offset=69"),
        ({"queries": 10, "keys": 30}, {"query_offset": 20}, "later ones.*crop=True"),
        ({"queries": 10, "keys": 70}, {"query_offset": 61}, "cannot start at query_offset=61"),
        ({"heads": 3}, {}, "3 heads.* 2 key/value heads"),
        ({"dim": 12}, {}, "head dim is 12.*multiple of 8"),
        ({"dtype": torch.float64}, {}, "q is float64.*bfloat16"),
        ({}, {"dropout": 1.0}, "dropout is 1"),
        ({}, {"soft_cap": -1.0}, "soft_cap is -1"),
        ({}, {"alibi_slopes": [1.0, 2.0]}, r"alibi_slopes has the shape \[2\].*\[4\]"),
        ({}, {"key_ranges": torch.ones(2, 70, dtype=torch.bool)}, "key_ranges is torch.bool"),
        ({}, {"key_ranges": [[0, 5]]}, r"key_ranges has the shape \[1, 2\].*\[2, 2\]"),
    ],
)
def test_bad_arguments_are_named(sizes, options, message):
    with pytest.raises(ziggs.InputError, match=message):
        ziggs.attention(*inputs(**sizes), ziggs.compile(torch.ones(70, 70, dtype=torch.bool)), **options)


def test_mismatched_tensors_are_named():
    q, k, v = inputs()
    schedule = ziggs.compile(causal(70))
    with pytest.raises(ziggs.InputError, match=r"k is fp16.*fp32"):
        ziggs.attention(q, k.half(), v, schedule)
    with pytest.raises(ziggs.InputError, match=r"v has the shape \[2, 2, 69, 16\].*\[2, 2, 70, 16\]"):
        ziggs.attention(q, k, v[:, :, 1:], schedule)
    with pytest.raises(ziggs.InputError, match=r"q has the shape \[4, 70, 16\].*4 axes"):
        ziggs.attention(q[0], k, v, schedule)
    with pytest.raises(ziggs.InputError, match="k is on meta, but q is on cpu"):
        ziggs.attention(q, k.to("meta"), v, schedule)
    with pytest.raises(TypeError, match="schedule is a Tensor"):
        ziggs.attention(q, k, v, causal(70))
    with pytest.raises(TypeError, match="is_causal is not an option"):
        ziggs.attention(q, k, v, schedule, is_causal=True)


@needs_gpu
def test_a_tensor_on_another_device_is_named():
    q, k, v = inputs(device="cuda")
    schedule = ziggs.compile(causal(70))
    with pytest.raises(ziggs.InputError, match="k is on cpu, but q is on cuda:0"):
        ziggs.attention(q, k.cpu(), v, schedule)


def test_gradients_of_a_batch_of_65536(device):
    check(inputs(65536, 1, 1, 2, dim=8, dtype=torch.bfloat16, device=device), causal(2))


def test_gradients_at_offsets_past_2_to_the_31(device):
    tensors = inputs(2, 2, 2, dim=64, dtype=torch.bfloat16, device=device)
    size, schedule = tensors[0][0].numel(), ziggs.compile(causal(70))
    memory = tensors[0].new_empty(2**31 + 5 * size)
    far = [memory.as_strided(tensors[0].shape, (2**31 + size, size // 2, 64, 1), at * size) for at in range(4)]
    near = [*tensors, torch.randn_like(tensors[0])]
    for view, x in zip(far, near, strict=True):
        view.copy_(x)
    results = (
        dense.outputs_and_gradients(lambda *x: ziggs.attention(*x, schedule), each[:3], each[3]) for each in (far, near)
    )
    assert all(map(torch.equal, *results))
