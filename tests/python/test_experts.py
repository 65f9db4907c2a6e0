from functools import partial

import dense
import pytest
import torch
import ziggs
from torch.nn.functional import gelu, silu

EXPERTS, MODEL, HIDDEN = 5, 24, 40


def layer(dtype, device, gated):
    """Routing with an unused expert, repeats and indices that name none, and x with all the weights."""
    indices = torch.randint(-1, EXPERTS + 1, (2, 33, 3), device=device)
    indices[indices == 2] = 0
    shapes = [(2, 33, MODEL), indices.shape, (EXPERTS, HIDDEN, MODEL), (EXPERTS, MODEL, HIDDEN)]
    return indices, [torch.randn(shape, dtype=dtype, device=device) / 3 for shape in shapes + shapes[2:3] * gated]


def reference(indices, x, weights, up, down, gate=None):
    def project(rows, matrix):
        return rows.to(working) @ matrix.to(working).mT

    working = torch.promote_types(x.dtype, torch.float32)
    total = 0
    for expert in range(EXPERTS):
        ups = project(x, up[expert])
        hidden = gelu(ups) if gate is None else silu(project(x, gate[expert])) * ups
        share = (weights.to(working) * (indices == expert)).sum(-1, keepdim=True)
        total = total + share * project(hidden.to(x.dtype), down[expert]).to(x.dtype).to(working)
    return total.to(x.dtype)


def ours(indices, x, weights, up, down, gate=None):
    return ziggs.experts(x, indices, weights, up=up, down=down, gate=gate)


@pytest.mark.parametrize(("dtype", "index_dtype"), [(torch.bfloat16, torch.int64), (torch.float16, torch.int32)])
@pytest.mark.parametrize("gated", [True, False])
def test_outputs_and_gradients(device, dtype, index_dtype, gated):
    indices, tensors = layer(dtype, device, gated)
    dense.assert_meets_bounds(lambda *x: ours(indices.to(index_dtype), *x), lambda *x: reference(indices, *x), tensors)


def test_fp32_routing_weights_and_the_gradient_of_a_sum(device):
    indices, tensors = layer(torch.bfloat16, device, True)
    tensors[1] = tensors[1].float()
    upstream = torch.ones((), dtype=torch.bfloat16, device=device).expand_as(tensors[0])
    found, plain = (
        dense.outputs_and_gradients(partial(each, indices), tensors, upstream) for each in (ours, reference)
    )
    for one, other in zip(found, plain, strict=True):
        torch.testing.assert_close(one, other, atol=other.abs().max().item() / 64, rtol=0)


def test_it_compiles_whole_under_autocast(device):
    indices, tensors = layer(torch.float32, device, True)

    def function(*x):
        with torch.autocast(device.type, torch.bfloat16):
            return ours(indices, *x)

    compiled = torch.compile(function, backend="aot_eager", fullgraph=True)
    found = (dense.outputs_and_gradients(each, tensors, tensors[0]) for each in (compiled, function))
    torch.testing.assert_close(*found, atol=0, rtol=0)


def test_no_tokens_and_bad_arguments(device):
    indices, (x, weights, up, down) = layer(torch.bfloat16, device, False)
    _, *gradients = dense.outputs_and_gradients(lambda *w: ours(indices[:0], x[:0], weights[:0], *w), [up, down], x[:0])
    assert not any(gradient.any() for gradient in gradients)
    with pytest.raises(ziggs.InputError, match=r"down has the shape \[1, 5, 40, 24\].*\[1, 5, 24, 40\]"):
        ours(indices, x, weights, up, up)
    with pytest.raises(ziggs.InputError, match=r"\[2, 33, 24\], \[33, 3\] and \[2, 33, 3\]"):
        ours(indices[0], x, weights, up, down)
    with pytest.raises(ziggs.InputError, match=r"indices is float32.*int64"):
        ours(indices.float(), x, weights, up, down)
