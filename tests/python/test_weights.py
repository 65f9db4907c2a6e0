"""Packed weights, against the dense layers that they came from."""

import copy
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
import ziggs
from torch._subclasses import FakeTensorMode
from torch.nn.functional import linear
from ziggs.weights import PackedLinear, convert, load, load_into, pack, use_tuning

ROOT = Path(__file__).resolve().parents[2]
SCHED = Path(os.environ["ZIGGS_BIN"], "ziggs-sched")
FLOATS = [torch.bfloat16, torch.float16, torch.float32]
FP8 = torch.float8_e4m3fn


def sparse(rows, columns):
    """6:8, with zeros of both signs."""
    return torch.randn(rows, columns) * ((torch.arange(rows)[:, None] + torch.arange(columns)) % 8 >= 2)


def quantised(rows, dtype):
    scales = rows.abs().amax(-1, keepdim=True) / (127 if dtype == torch.int8 else 448)
    return (rows / scales).round().to(dtype) if dtype == torch.int8 else (rows / scales).to(dtype), scales


def bits(tensor):
    return tensor.contiguous().view(torch.uint8)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding(11, 12)
        self.block = torch.nn.TransformerEncoderLayer(12, 2, 21, batch_first=True)
        self.lm_head = torch.nn.Linear(12, 11, bias=False)
        self.lm_head.weight = self.embed.weight
        self.eval()

    @torch.no_grad()
    def forward(self):
        return self.lm_head(self.block(self.embed(torch.arange(10).view(2, 5))))


def packed_layers(model):
    return {name for name, module in model.named_modules() if isinstance(module, PackedLinear)}


def pack_file(tensors):
    np.savez("model.npz", **{name: tensor.numpy() for name, tensor in tensors.items()})
    subprocess.run([SCHED, "pack", "model.npz", "--prune", "--include", "*.linear?.*", "-o", "m.zweights"], check=True)
    return Path("m.zweights")


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int8, FP8])
def test_unpacking_gives_the_same_bits(dtype):
    weight = (sparse(5, 19) * 20).to(dtype).mT.contiguous().mT
    packed = pack(weight)
    assert (packed.shape, packed.pattern, packed.dtype, packed.scales) == ((5, 19), "6:8", dtype, None)
    assert packed.loss == (0, 0, 0)
    assert torch.equal(bits(packed.unpack()), bits(weight))


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_float_layer_matches_the_dense_one(dtype):
    weight, bias, x = (tensor.to(dtype) for tensor in (sparse(7, 45), torch.randn(7), torch.randn(2, 45, 9).mT))
    layer = PackedLinear(pack(weight), bias)
    torch.testing.assert_close(layer(x), linear(x.double(), weight.double(), bias.double()).to(dtype))
    assert torch.equal(layer(x[1, 3]), layer(x)[1, 3])
    assert layer(x[:0]).shape == (0, 9, 7)
    with torch.autocast("cpu"):
        assert torch.equal(layer(x.float()), layer(x))


@pytest.mark.parametrize("dtype", [torch.int8, FP8])
def test_a_quantised_layer_matches_pytorch_s_rounding(dtype):
    weight, bias, x = sparse(7, 300), torch.randn(7), torch.randn(20, 300) * torch.logspace(-20, 5, 20)[:, None]
    layer = PackedLinear(pack(weight, dtype=dtype), bias)
    (values, row_scales), (tokens, token_scales) = quantised(weight, dtype), quantised(x, dtype)
    assert torch.equal(layer.weight.unpack().float(), values.float())
    assert torch.equal(layer.weight.scales, row_scales)
    sums = linear(tokens.double(), values.double())
    expected = (sums * token_scales.double() * row_scales.double().mT + bias).float()
    torch.testing.assert_close(layer(x), expected, **({"rtol": 0, "atol": 0} if dtype == torch.int8 else {}))
    assert torch.equal(layer.half().weight.scales, row_scales)


def test_a_converted_model_computes_what_its_pruned_weights_do():
    model = Model()
    dense = copy.deepcopy(model)
    losses = convert(model, "4:6", prune=True)
    assert packed_layers(model) == {"block.linear1", "block.linear2"}
    assert losses["block.linear1.weight"].pruned == 21 * 4
    for name in packed_layers(model):
        dense.get_submodule(name).weight.data = model.get_submodule(name).weight.unpack()
    torch.testing.assert_close(model(), dense())
    assert convert(dense, "4:6", include="*.linear?.weight", exclude=["*2*"]) == {"block.linear1.weight": (0, 0, 0)}


def test_a_refusal_leaves_the_model_as_it_was():
    model = Model()
    model.block.linear1.weight.data = sparse(21, 12)
    with pytest.raises(ziggs.InputError, match=r"block\.linear2\.weight: row 0 has 8 non-zeros in columns 0 to 7"):
        convert(model)
    with pytest.raises(ziggs.InputError, match=r"packed as torch\.bfloat16, but the model has torch\.float32"):
        convert(model, prune=True, dtype=torch.bfloat16)
    with pytest.raises(ziggs.InputError, match="matches the whole name of no matrix"):
        convert(model, prune=True, exclude="linear2")
    assert packed_layers(model) == set()


def test_a_file_gives_the_model_that_converting_does():
    source, model = Model(), Model()
    state = {name: tensor for name, tensor in source.state_dict().items() if name != "lm_head.weight"}
    before = model()
    for tensors, message in [
        (state | {"block.linear1.weight_scale": torch.ones(21)}, "no tensor for block.linear1.weight_scale"),
        (state | {"block.linear1.weight": torch.ones(21, 8)}, "no torch.nn.Linear for block.linear1.weight"),
        ({name: state[name] for name in list(state)[:-1]}, "lacks 1 of the model's tensors"),
    ]:
        with pytest.raises(ziggs.InputError, match=message):
            load_into(model, pack_file(tensors))
    assert torch.equal(model(), before)
    load_into(model, pack_file(state))
    convert(source, prune=True)
    assert torch.equal(model(), source())


def test_a_file_s_tensors_keep_their_types():
    plain = {"steps": torch.tensor(7), "none": torch.ones(0, 3, dtype=torch.float64), "set": torch.tensor([True])}
    tensors = load(pack_file({"a.linear1.weight": sparse(2, 8), **plain}))
    torch.testing.assert_close({name: tensors[name] for name in plain}, plain)
    assert load(ROOT / "tests/cli/version-1.zweights")["int8"].scales.tolist() == [[0.5], [2], [3]]
    with pytest.raises(ziggs.InputError, match=r"model\.npz: this is not a Ziggs weights file"):
        load("model.npz")


def test_a_layer_can_be_saved_copied_and_traced():
    weight, x = sparse(4, 16), torch.randn(3, 16)
    layer, other = PackedLinear(pack(weight), torch.randn(4)), PackedLinear(pack(torch.zeros(4, 16)), torch.zeros(4))
    torch.save(layer.state_dict(), "state.pt")
    other.load_state_dict(torch.load("state.pt"))
    assert torch.equal(bits(other.weight.unpack()), bits(weight))
    for same in other, copy.deepcopy(layer), torch.compile(layer, backend="aot_eager", fullgraph=True):
        assert torch.equal(same(x), layer(x))
    with pytest.raises(ziggs.InputError, match="layout is"):
        pack(weight, dtype=FP8).load_state_dict(pack(weight, dtype=torch.int8).state_dict())


def test_what_packed_weights_cannot_do_is_said():
    layer = PackedLinear(pack(sparse(4, 16)))
    for action, message in [
        (lambda: layer(torch.ones(2, 8)), r"x is \[2, 8\]"),
        (lambda: layer(torch.ones(16).half()), "float16, but the weight is"),
        (lambda: linear(torch.ones(16), layer.weight), "linear cannot take packed weights"),
        (lambda: layer(torch.ones(16, requires_grad=True)).sum().backward(), "no backward pass"),
        (lambda: pack(sparse(4, 16).double()), "float64 cannot be packed"),
        (lambda: pack(torch.zeros(4)), "must have 2 axes"),
        (lambda: pack(torch.zeros(4, 8), "4:8"), "not one of the patterns"),
        (lambda: PackedLinear(layer.weight, torch.ones(5)), "the bias has the shape"),
        (lambda: convert(torch.nn.Linear(8, 8)), "For one layer"),
        (lambda: use_tuning(layer, ROOT / "README.md"), "this is not a Ziggs tiles file"),
    ]:
        with pytest.raises(ziggs.Error, match=message):
            action()
    with FakeTensorMode():
        on_gpu = torch.empty(4, 16, device="cuda")
    with pytest.raises(ziggs.InputError, match="x is on cuda:0, but the weight is on cpu"):
        layer(on_gpu)
