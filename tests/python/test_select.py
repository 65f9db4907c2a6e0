import dense
import numpy as np
import pytest
import torch
import ziggs
from conftest import needs_gpu
from dense import DTYPES, inputs


@pytest.mark.parametrize("dtype", [*DTYPES, torch.int8])
@pytest.mark.parametrize(("shape", "k"), [((9,), 9), ((33, 257), 32), ((2, 3, 2, 2, 50), 1), ((2, 20_011), 2048)])
def test_topk_has_the_values_of_torch_and_the_indices_of_a_stable_sort(device, dtype, shape, k):
    scores = (torch.randn(shape[::-1]) * 20).to(dtype).permute(*reversed(range(len(shape))))
    if dtype.is_floating_point:
        for special in (torch.nan, torch.inf, -torch.inf, -0.0, 0.0):
            scores[torch.rand(shape) < 0.01] = special
    values, indices = (x.cpu() for x in ziggs.topk(scores.to(device), k))
    torch.testing.assert_close(values, torch.topk(scores, k).values, rtol=0, atol=0, equal_nan=True)
    assert torch.equal(indices, scores.sort(descending=True, stable=True).indices[..., :k])
    unsorted = ziggs.topk(scores.to(device), k, sorted=False, index_dtype=torch.int32).indices.cpu()
    torch.testing.assert_close(unsorted, indices.sort().values.int())


@pytest.mark.parametrize("dtype", [*DTYPES, torch.int8])
@pytest.mark.parametrize("steps", [0, 3, 6, 23])
def test_topk_that_stops_early_lets_the_scores_of_a_bin_tie(device, dtype, steps):
    scores = (torch.randn(40, 300) * 30).clamp(-128, 127).to(dtype)
    if dtype.is_floating_point:
        scores[0, :50], scores[0, 100:110], scores[1] = torch.inf, torch.nan, -scores[1].abs()
    exact = scores.double()
    width = (256 if dtype == torch.int8 else 2 ** (exact.frexp().exponent - 1.0)) / 2**steps
    bins = exact.add(128 * (dtype == torch.int8)).div(width).floor() * width
    bins = torch.where(exact.isfinite(), bins, exact)
    for k in 20, 250:
        wanted = bins.sort(descending=True, stable=True).indices[:, :k].sort().values
        assert torch.equal(ziggs.topk(scores.to(device), k, sorted=False, steps=steps).indices.cpu(), wanted)
        order = exact.gather(1, wanted).sort(descending=True, stable=True).indices
        assert torch.equal(ziggs.topk(scores.to(device), k, steps=steps).indices.cpu(), wanted.gather(1, order))


def test_topk_of_long_rows_never_stops_early(device):
    scores = torch.rand(2, 16385, device=device) + 1
    assert torch.equal(ziggs.topk(scores, 9, steps=0).values, scores.topk(9).values)
    assert ziggs.topk(scores[:, 1:], 9, sorted=False, steps=0).indices.tolist() == [list(range(9))] * 2


def test_topk_fills_short_rows_and_gives_the_filling_no_gradient(device):
    scores = torch.tensor([1.0, 3, 2, 9], device=device).repeat(2, 2, 1).requires_grad_()
    values, indices = ziggs.topk(scores, 2, lengths=[[3], [1]])
    assert indices.tolist() == [[[1, 2]] * 2, [[0, -1]] * 2]
    assert values.tolist() == [[[3, 2]] * 2, [[1, -torch.inf]] * 2]
    values.backward(torch.tensor([5.0, 7], device=device).expand(2, 2, 2))
    assert scores.grad.tolist() == [[[0, 5, 7, 0]] * 2, [[5, 0, 0, 0]] * 2]


def test_topk_takes_empty_tensors_and_numpy_arrays():
    for shape, k in ((0, 5), 2), ((3, 5), 0), ((3, 0), 0):
        assert ziggs.topk(torch.ones(shape), k).indices.shape == (shape[0], k)
    found = ziggs.topk(np.arange(6, dtype=np.int8)[::-2], 2)
    assert isinstance(found.values, np.ndarray)
    assert (found.values.tolist(), found.indices.tolist()) == ([5, 3], [0, 1])


def test_one_query_selects_the_pages_with_the_highest_bound():
    q, k, _ = inputs(queries=1, keys=160)
    pages = k.repeat_interleave(2, 1).unflatten(2, (20, 8))
    bounds = torch.maximum(q * pages.amax(3), q * pages.amin(3)).sum(-1)
    kept = ziggs.select_blocks(q, k, block=8, score="min_max", top_k=5, sink_blocks=0, local_blocks=0)
    assert torch.equal(kept[:, :, 0], bounds >= bounds.topk(5).values[..., -1:])


@pytest.mark.parametrize(
    ("queries", "options"),
    [
        (150, {"top_k": 4, "local_blocks": 2}),
        (150, {"mass": 0.5, "causal": True, "share_heads": True, "scale": 0.5}),
        (45, {"top_k": 4, "shortlist": 6, "score": "min_max", "causal": True, "query_offset": 105}),
    ],
)
def test_the_audit_describes_attention_under_the_compiled_selection(queries, options):
    q, k, v = inputs(queries=queries, keys=150, requires_grad=True)
    causal, offset, scale = options.get("causal", False), options.get("query_offset", 0), options.get("scale")
    kept = ziggs.select_blocks(q, k, block=16, **options)
    audit = ziggs.audit(q, k, v, block=16, **options)
    schedule = ziggs.compile(kept, block=16, tokens=(queries, 150), causal=causal, query_offset=offset)

    visible = torch.ones(queries, 150, dtype=torch.bool).tril(offset if causal else 150)
    wide = [x.detach().double() for x in (q, k, v)]
    exact, log_sum = dense.attention(*wide, visible, scale=scale)
    mass = (dense.attention(*wide, schedule.to_dense(), scale=scale)[1] - log_sum).exp()
    error = ziggs.attention(q, k, v, schedule, scale=scale).detach() - exact
    torch.testing.assert_close(audit.mass, mass.float())
    assert audit.mean_mass == pytest.approx(mass.mean().item())
    assert audit.worst_mass == pytest.approx(mass.min().item()) == mass[audit.worst_query].item()
    assert audit.max_error == pytest.approx(error.abs().max().item(), rel=1e-4)
    assert audit.relative_error == pytest.approx((error.norm() / exact.norm()).item(), rel=1e-4)

    visible_blocks = torch.nn.functional.max_pool2d(visible[None].float(), 16, ceil_mode=True).bool()
    assert torch.equal(audit.dropped, visible_blocks & ~kept)
    assert (audit.kept_blocks, audit.visible_blocks) == (kept.sum(), 8 * visible_blocks.sum())
    brief = ziggs.audit(q, k, v, with_dropped=False, block=16, **options)
    assert (brief.dropped, repr(brief)) == (None, repr(audit))


def test_topk_and_selection_trace_as_one_graph():
    def choose(q, k):
        return *ziggs.topk(q, 3), *ziggs.topk(q, 3, steps=1), ziggs.select_blocks(q, k, block=16, top_k=3, causal=True)

    q, k, _ = inputs(requires_grad=True)
    torch.testing.assert_close(torch.compile(choose, fullgraph=True, backend="aot_eager")(q, k), choose(q, k))


@pytest.mark.parametrize(
    ("message", "call"),
    [
        (r"k is 17, .* \[2, 4, 70, 16\]", lambda q, k: ziggs.topk(q, 17)),
        ("steps is -2", lambda q, k: ziggs.topk(q, 1, steps=-2)),
        ("scores is float64", lambda q, k: ziggs.topk(q.double(), 1)),
        ("index_dtype is torch.int16", lambda q, k: ziggs.topk(q, 1, index_dtype=torch.int16)),
        (r"lengths has the shape \[70\], .* \[2, 4, 70\]", lambda q, k: ziggs.topk(q, 1, lengths=[1] * 70)),
        ("lengths is torch.float32", lambda q, k: ziggs.topk(q, 1, lengths=q[..., 0])),
        ("score is 'max'", lambda q, k: ziggs.select_blocks(q, k, top_k=2, score="max")),
        ("block is 0", lambda q, k: ziggs.select_blocks(q, k, top_k=2, block=0)),
        ("must have 4 axes", lambda q, k: ziggs.select_blocks(q[0], k, top_k=2)),
        ("neither top_k nor mass", lambda q, k: ziggs.audit(q, k, k)),
        ("v has the shape", lambda q, k: ziggs.audit(q, k, q, top_k=2)),
    ],
)
def test_bad_arguments_are_refused_by_name(message, call):
    with pytest.raises(ziggs.InputError, match=message):
        call(*inputs()[:2])


def test_a_misspelt_option_and_a_fraction_of_blocks_are_refused():
    with pytest.raises(TypeError, match=r"top_k is 0\.1"):
        ziggs.select_blocks(*inputs()[:2], top_k=0.1)
    with pytest.raises(TypeError, match="casual is not an option"):
        ziggs.select_blocks(*inputs()[:2], top_k=2, casual=True)


@needs_gpu
@pytest.mark.parametrize(
    "options",
    [
        {"top_k": 5},
        {"top_k": 100, "causal": True},
        {"top_k": 6, "causal": True, "score": "min_max", "local_blocks": 2, "sink_blocks": 0},
        {"top_k": 5, "share_heads": True, "local_blocks": 0, "scale": -0.5},
        {"mass": 0.6, "scale": 4.0},
        {"mass": 0.7, "top_k": 9, "causal": True, "share_heads": True, "score": "min_max"},
        {"top_k": 6, "shortlist": 7, "causal": True},
        {"mass": 0.5, "shortlist": 12, "share_heads": True, "scale": 4.0},
    ],
)
def test_the_gpu_selects_as_the_cpu_does(options):
    for dtype, queries, keys, dim, block in (
        (torch.bfloat16, 333, 333, 64, 16),
        (torch.float16, 40, 2900, 20, 7),
        (torch.float32, 100, 300, 12, 8),
    ):
        q, k, _ = inputs(queries=queries, keys=keys, dim=dim, dtype=dtype)
        k = k.mT.contiguous().mT if dtype == torch.float16 else k
        k[0, 0, 100, 3] = torch.nan
        k[1, 1] = k[1, 1, :1]
        given = {"block": block, "query_offset": keys - queries, **options}
        found, wanted = ziggs.select_blocks(q.cuda(), k.cuda(), **given).cpu(), ziggs.select_blocks(q, k, **given)
        # The means of equal keys, which should tie, differ by rounding in a short last block.
        found[1, 2:, :, -1] = wanted[1, 2:, :, -1] = False
        assert (found != wanted)[1, 2:].sum(-1).max() <= 1
        assert torch.equal(found.flatten(0, 1)[:6], wanted.flatten(0, 1)[:6])


@needs_gpu
@pytest.mark.parametrize(
    ("dtype", "queries", "options"),
    [
        (torch.bfloat16, 700, {"block": 64, "top_k": 4, "causal": True}),
        (torch.float32, 90, {"block": 16, "mass": 0.6, "share_heads": True, "local_blocks": 0, "scale": 0.3}),
        (torch.float32, 750, {"block": 16, "top_k": 5, "causal": True, "query_offset": -50, "score": "min_max"}),
    ],
)
def test_the_gpu_audits_as_the_cpu_does(dtype, queries, options):
    q, k, v = inputs(queries=queries, keys=700, dim=64, dtype=dtype)
    k = k.mT.contiguous().mT
    wanted = ziggs.audit(q, k, v, **options)
    with torch.cuda.stream(torch.cuda.Stream()):
        found = ziggs.audit(q.cuda(), k.cuda(), v.cuda(), **options)
    assert torch.equal(found.dropped.cpu(), wanted.dropped)
    for name in "visible_blocks", "kept_blocks", "bf16", "int8":
        assert getattr(found, name) == getattr(wanted, name)
    torch.testing.assert_close(found.mass.cpu(), wanted.mass, rtol=1e-4, atol=0)
    assert (found.mean_mass, found.worst_mass) == pytest.approx((wanted.mean_mass, wanted.worst_mass), rel=1e-4)
    assert found.mass[found.worst_query].item() == pytest.approx(found.worst_mass)
    errors = pytest.approx((wanted.max_error, wanted.relative_error), rel=1e-4 if dtype == torch.float32 else 1e-2)
    assert (found.max_error, found.relative_error) == errors


@needs_gpu
def test_the_audit_on_a_gpu_finds_no_cost_in_keeping_all_and_shows_nan():
    q, k, v = inputs(queries=700, dim=64, dtype=torch.bfloat16, device="cuda")
    audit = ziggs.audit(q, k, v, mass=1, with_dropped=False)
    assert (audit.worst_mass, audit.max_error, audit.dropped) == (1, 0, None)
    q[1, 2, 300] = torch.nan
    audit = ziggs.audit(q, k, v, top_k=3)
    assert audit.worst_query == (1, 2, 300)
    assert np.isnan([audit.worst_mass, audit.max_error]).all()
    with pytest.raises(ziggs.InputError, match="block is 24"):
        ziggs.audit(q, k, v, block=24, top_k=3)
