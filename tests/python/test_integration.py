"""PyTorch's machinery, and other libraries' arrays."""

import gc
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import dense
import numpy as np
import pytest
import torch
import ziggs
from conftest import needs_gpu
from dense import inputs, random_mask
from torch._dynamo.testing import CompileCounterWithBackend
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint

# For float32 sums in different orders.
CLOSE = {"atol": 1e-4, "rtol": 1e-4}


def results(function, tensors):
    return dense.outputs_and_gradients(function, tensors, torch.ones_like(tensors[0]))


def expected_results(tensors, mask):
    return results(lambda *x: dense.attention(*x, mask)[0], tensors)


def test_compiling_traces_once_for_all_schedules_and_lengths(device):
    def layer(q, k, v, schedule):
        return ziggs.attention(q * 2, k, v, schedule).sin()

    counter = CompileCounterWithBackend("inductor")
    compiled = torch.compile(layer, backend=counter, fullgraph=True, dynamic=True)
    for tokens in 70, 70, 99:
        schedule, tensors = ziggs.compile(random_mask(tokens, tokens)), inputs(3, queries=tokens, device=device)
        ours, eager = (results(lambda *x, f=f, s=schedule: f(*x, s), tensors) for f in (compiled, layer))
        torch.testing.assert_close(ours, eager)
    assert counter.frame_count == 1


@pytest.mark.parametrize("training", [True, False])
def test_every_operation_and_option_compiles_whole(device, training):
    schedule = ziggs.compile(torch.rand(4, 4) < 0.7, block=16, causal=True)
    layer = ziggs.nn.BlockSparseLinear(torch.nn.Linear(16, 16), ziggs.compile(torch.eye(2), block=8)).to(device)
    ranges, sinks = torch.tensor([[0, 60], [5, 64]], device=device), torch.randn(4, device=device)

    def model(q, k, v):
        options = {"key_ranges": ranges, "soft_cap": 9.0, "sink_logits": sinks, "alibi_slopes": [0.1, 0.2, 0.3, 0.4]}
        out, lse = ziggs.attention(q, k, v, schedule, return_lse=True, dropout=0.1, seed=3, scale=0.2, **options)
        weights = ziggs.softmax(ziggs.sddmm(out, k, schedule), schedule, scale=0.25)
        return layer(ziggs.spmm(weights, v, schedule)) + lse[..., None]

    tensors = inputs(queries=64, device=device)
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    with torch.set_grad_enabled(training):
        ours, eager = (results(f, tensors) if training else f(*tensors) for f in (compiled, model))
    torch.testing.assert_close(ours, eager)


def test_autocast(device):
    schedule = ziggs.compile(random_mask(70, 70))
    tensors = inputs(device=device)
    with torch.autocast(device.type, torch.bfloat16):
        found = results(lambda *x: ziggs.attention(*x, schedule), tensors)
        assert ziggs.sddmm(*tensors[:2], schedule).dtype == torch.bfloat16
    expected = results(lambda *x: ziggs.attention(*(each.bfloat16() for each in x), schedule), tensors)
    assert found[0].dtype == torch.bfloat16
    torch.testing.assert_close(found, expected, atol=0, rtol=0)


def test_checkpointing_repeats_the_dropout(device):
    schedule, tensors = ziggs.compile(random_mask(70, 70)), inputs(device=device)

    def attend(*x):
        return ziggs.attention(*x, schedule, dropout=0.5)

    found = []
    for function in attend, lambda *x: checkpoint(attend, *x, use_reentrant=False):
        torch.manual_seed(1)
        found.append(results(function, tensors))
    torch.testing.assert_close(*found, atol=0, rtol=0)


def test_the_graph_keeps_its_schedule_alive(device):
    mask, tensors = random_mask(70, 70), inputs(device=device, requires_grad=True)
    with torch.inference_mode():
        schedule = ziggs.compile(mask)
    out = ziggs.attention(*tensors, schedule)
    del schedule
    gc.collect()
    expected = dense.attention(*tensors, mask)[0]
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), tensors) for x in (out, expected)), **CLOSE)


@pytest.mark.parametrize("used", [0, 1])
def test_an_unused_result_needs_no_gradient(device, used):
    mask, tensors = random_mask(70, 70), [*inputs(device=device), torch.randn(4, device=device)]
    schedule = ziggs.compile(mask)
    q, k, v, sinks = (x.requires_grad_() for x in tensors)
    both = ziggs.attention(q, k, v, schedule, return_lse=True, sink_logits=sinks), dense.attention(q, k, v, mask, sinks)
    gradients = (torch.autograd.grad(each[used].sum(), tensors, materialize_grads=True) for each in both)
    torch.testing.assert_close(*gradients, **CLOSE)


def test_what_only_the_dispatcher_understands_goes_through_it(device):
    schedule, (q, k, v) = ziggs.compile(random_mask(70, 70)), inputs(device=device)

    def attend(q, k, v, scale=0.25):
        return ziggs.attention(q, k, v, schedule, scale=scale)

    expected = results(attend, [q, k, v])
    negated = torch.complex(v, -v).conj().imag
    torch.testing.assert_close(results(attend, [q, k, negated]), expected)
    torch.testing.assert_close(attend(q, k, v, torch.tensor(0.25)), expected[0])
    torch.testing.assert_close(attend(*(TwoTensor(x, x.clone()) for x in (q, k, v))).b, expected[0])
    torch.testing.assert_close(torch.func.functionalize(attend)(q, k, v), expected[0])
    assert "ziggs.attention_backward" in make_fx(lambda *x: results(attend, x))(q, k, v).code
    with FakeTensorMode(allow_non_fake_inputs=True):
        assert isinstance(attend(q, k, v), FakeTensor)
    assert attend(*(x.to("meta") for x in (q, k, v))).is_meta
    # The gradient of the sign is a tensor of zeros that has no memory.
    assert not results(lambda *x: attend(*x).sgn(), [q, k, v])[1].any()


def test_second_derivatives_are_refused():
    tensors = inputs(requires_grad=True)
    loss = ziggs.attention(*tensors, ziggs.compile(random_mask(70, 70))).square().sum()
    with pytest.raises(RuntimeError, match="differentiate twice"):
        torch.autograd.grad(loss, tensors, create_graph=True)[0].sum().backward()


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("name", ["attention", "sddmm"])
def test_forward_mode_derivatives_are_refused(name):
    q, *others = inputs()[: 3 if name == "attention" else 2]
    schedule = ziggs.compile(random_mask(70, 70))

    def function(q):
        return getattr(ziggs, name)(q, *others, schedule)

    with pytest.raises(ziggs.InputError, match="forward-mode"):
        torch.func.jvp(function, (q,), (q,))
    with forward_ad.dual_level():
        function(q)
        with pytest.raises(ziggs.InputError, match="forward-mode"):
            function(forward_ad.make_dual(q, q))


def test_vmap_does_not_drop_gradients():
    schedule = ziggs.compile(torch.ones(2, 2, dtype=torch.bool), block=16)
    q = torch.randn(3, 1, 1, 32, 16, requires_grad=True)
    with pytest.raises(RuntimeError, match="functorch transforms"):
        torch.vmap(lambda x: ziggs.sddmm(x, x, schedule))(q)


def test_threads_share_schedules(device):
    masks = [random_mask(70, 70) for _ in range(3)]
    cases = [(inputs(1 + case % 2, device=device), masks[case % 3]) for case in range(24)]

    def ours(tensors, mask):
        return results(lambda *x: ziggs.attention(*x, ziggs.compile(mask)), tensors)

    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(ours, *zip(*cases, strict=True)))
    torch.testing.assert_close(found, [expected_results(*case) for case in cases], **CLOSE)


@pytest.mark.parametrize("name", ["numpy", "jax.numpy", "cupy"])
def test_other_libraries_get_their_own_arrays_back(name):
    library = pytest.importorskip(name)
    mask, tensors = random_mask(70, 70), inputs()
    schedule = ziggs.compile(library.asarray(mask.numpy()))
    q, k, v = (library.asarray(x.numpy()) for x in tensors)
    found = ziggs.attention(q, k, v, schedule, return_lse=True)
    steps = ziggs.spmm(ziggs.softmax(ziggs.sddmm(q, k, schedule), schedule, scale=0.25), v, schedule)
    out, lse = dense.attention(*tensors, mask)
    for ours, expected in zip((*found, steps), (out, lse, out), strict=True):
        assert type(ours) is type(q)
        np.testing.assert_allclose(ours.tolist(), expected, atol=1e-5)


@needs_gpu
def test_a_cuda_graph_outlives_its_schedule():
    mask, tensors = random_mask(70, 70), inputs(device="cuda")
    schedule = ziggs.compile(mask)
    attend = partial(ziggs.attention, schedule=schedule)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        results(attend, tensors)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
        found = results(attend, tensors)
    del schedule, attend
    gc.collect()
    tensors[0].normal_()
    graph.replay()
    torch.testing.assert_close(found, expected_results(tensors, mask), **CLOSE)


@needs_gpu
def test_a_cuda_graph_reads_its_options_when_it_is_replayed():
    schedule, tensors = ziggs.compile(random_mask(70, 70)), inputs(device="cuda")
    options = {
        "key_ranges": torch.tensor([[0, 70], [0, 70]], dtype=torch.int32),
        "alibi_slopes": torch.rand(4),
        "sink_logits": torch.randn(4),
        "seed": torch.tensor(1),
    }
    on_gpu = {name: value.cuda() for name, value in options.items()}
    attend = partial(ziggs.attention, schedule=schedule, soft_cap=9.0, dropout=0.25)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        results(partial(attend, **on_gpu), tensors)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
        found = results(partial(attend, **on_gpu), tensors)
    options |= {"key_ranges": torch.tensor([[9, 70], [0, 41]]), "seed": torch.tensor(2)}
    for name, value in options.items():
        on_gpu[name].copy_(value)
    graph.replay()
    expected = results(partial(attend, **options), [x.cpu() for x in tensors])
    torch.testing.assert_close(found, expected, check_device=False, **CLOSE)


@needs_gpu
def test_side_streams_on_every_device():
    mask = random_mask(70, 70)
    attend = partial(ziggs.attention, schedule=ziggs.compile(mask))
    for index in range(torch.cuda.device_count()):
        tensors = inputs(device=index)
        results(attend, tensors)
        torch.cuda.synchronize(index)
        with torch.cuda.stream(stream := torch.cuda.Stream(index)):
            torch.cuda._sleep(10**8)
            tensors[0].normal_()
            found = results(attend, tensors)
        stream.synchronize()
        torch.testing.assert_close(found, expected_results(tensors, mask), **CLOSE)
