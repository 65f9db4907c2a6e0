"""Packed weights on a GPU, against the CPU's product."""

import copy
import json
import os
import subprocess
from pathlib import Path

import pytest
import torch
import ziggs
from conftest import needs_gpu
from ziggs.weights import PackedLinear, convert, pack, use_tuning

pytestmark = needs_gpu
TYPES = [torch.bfloat16, torch.float16, torch.int8]
if torch.cuda.is_available() and torch.cuda.get_device_capability() >= (8, 9):
    TYPES.append(torch.float8_e4m3fn)


def random_layer(dtype, rows=200, columns=520):
    return PackedLinear(pack(torch.randn(rows, columns), prune=True, dtype=dtype), torch.randn(rows))


def error_of(result, expected):
    return float((result.cpu().double() - expected.double()).norm() / expected.double().norm())


@pytest.mark.parametrize("dtype", TYPES)
def test_a_seeded_model_agrees_with_the_cpu(dtype):
    inputs = torch.float16 if dtype == torch.float16 else torch.bfloat16
    blocks = (torch.nn.TransformerEncoderLayer(256, 4, 696, batch_first=True) for _ in range(2))
    model = torch.nn.Sequential(*blocks).to(inputs).eval()
    on_gpu = copy.deepcopy(model).cuda()
    assert convert(model, prune=True, dtype=dtype) == convert(on_gpu, prune=True, dtype=dtype)
    x = torch.randn(3, 50, 256, dtype=inputs)
    with torch.no_grad():
        # A last bit that differs in one layer can move a quantised input of the next by a whole step.
        assert error_of(on_gpu(x.cuda()), model(x)) < (2e-2 if dtype.itemsize == 1 else 2 * torch.finfo(inputs).eps)
        assert torch.equal(on_gpu.cpu()(x), model(x))


def test_a_graph_follows_its_inputs_and_loaded_weights():
    layer, other = random_layer(torch.int8).cuda(), random_layer(torch.int8)
    x = torch.zeros(5, 520, device="cuda", dtype=torch.bfloat16)
    layer(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = layer(x)
    layer.load_state_dict(other.state_dict())
    for _ in range(3):
        x.normal_()
        graph.replay()
        assert error_of(out, other(x.cpu())) < 1e-3


def test_layers_in_a_row_see_each_other_s_results():
    layers = torch.nn.Sequential(
        *(random_layer(dtype, 2048, 2048) for dtype in (torch.bfloat16, torch.int8) * 2)
    ).cuda()
    x = expected = torch.randn(24, 2048, device="cuda", dtype=torch.bfloat16)
    for layer in layers:
        expected = layer(expected)
        torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = [layers(x) for _ in range(10)]
    graph.replay()
    assert all(torch.equal(result, expected) for result in results)


def test_a_layer_on_the_gpu_can_be_saved_copied_and_traced():
    layer = random_layer(torch.bfloat16)
    weight, x = layer.weight.unpack(), torch.randn(2, 520, 9, device="cuda", dtype=torch.bfloat16).mT
    assert torch.equal(layer.cuda().weight.unpack(), weight.cuda())
    torch.save(layer.state_dict(), "state.pt")
    other = random_layer(torch.bfloat16).cuda()
    other.load_state_dict(torch.load("state.pt", map_location="cuda"))
    for same in other, copy.deepcopy(layer), torch.compile(layer, backend="aot_eager", fullgraph=True):
        assert torch.equal(same(x), layer(x))
    assert layer(x[:0]).shape == (0, 9, 200)
    with torch.autocast("cuda"):
        assert torch.equal(layer(x.float()), layer(x))


def test_what_the_gpu_cannot_do_is_said():
    layer, model = random_layer(torch.int8).cuda(), torch.nn.Sequential(torch.nn.Linear(8, 8)).cuda()
    for action, message in [
        (lambda: layer(torch.ones(520)), "x is on cpu, but the weight is on cuda:0"),
        (
            lambda: layer(torch.ones(520, device="cuda").bfloat16().requires_grad_()).sum().backward(),
            "no backward pass",
        ),
        (lambda: convert(model, prune=True), "the weights are fp32, but a GPU needs"),
    ]:
        with pytest.raises(ziggs.Error, match=message):
            action()
    assert type(model[0]) is torch.nn.Linear


def test_the_tuner_s_tiles_give_the_same_int8_results():
    command = [Path(os.environ["ZIGGS_BIN"], "ziggs-tune"), "--weights", "208x528", "--dtype", "int8", "--json"]
    lines = subprocess.run([*command, "--tokens", "16,304"], check=True, stdout=subprocess.PIPE).stdout.splitlines()
    results = [json.loads(line) for line in lines]
    assert [(each["name"], each["tokens"]) for each in results] == [("208x528 6:8 int8", 16), ("208x528 6:8 int8", 304)]
    for each in results:
        assert each["dense_is_faster"] == (each["dense_us"] <= each["microseconds"])
    layer, x = random_layer(torch.int8, 208, 528).cuda(), torch.randn(304, 528, device="cuda", dtype=torch.bfloat16)
    expected = layer(x)
    use_tuning(layer, "weights.ztiles")
    assert torch.equal(layer(x), expected)
    assert torch.equal(layer(x[:16]), expected[:16])
