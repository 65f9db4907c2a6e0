import copy
import ctypes
import json
import os
import pickle
import subprocess
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import torch
import ziggs
from dense import inputs, random_mask
from torch.nn.attention.flex_attention import BlockMask, and_masks, create_block_mask, create_mask

FORMS = {
    "tensor": lambda mask: mask,
    "transposed": lambda mask: mask.T.contiguous().T,
    "expanded": lambda mask: mask.expand(3, 5, -1, -1),
    "integers": lambda mask: mask.long(),
    "additive": lambda mask: torch.where(mask, 0, -torch.inf).bfloat16(),
    "complex": lambda mask: mask * 1j,
    "complex coo": lambda mask: (mask * 1j).to_sparse(),
    "parameter": lambda mask: torch.nn.Parameter(mask.float()),
    "coo": lambda mask: mask.to_sparse(),
    "csr": lambda mask: mask.float().to_sparse_csr(),
    "bsr": lambda mask: mask.float().to_sparse_bsr(5),
    "hybrid": lambda mask: mask.to_sparse(1),
    "list": lambda mask: mask.tolist(),
    "numpy": lambda mask: mask.numpy(),
    "fortran": lambda mask: np.asfortranarray(mask.numpy()),
    "big-endian": lambda mask: mask.numpy().astype(">f4"),
    "reversed": lambda mask: mask.flip(0).numpy()[::-1],
    "read-only": lambda mask: np.broadcast_to(mask.numpy(), (3, *mask.shape)),
    "scipy csr": lambda mask: scipy.sparse.csr_matrix(mask.numpy()),
    "scipy dok": lambda mask: scipy.sparse.dok_array(mask.numpy()),
    "scipy bsr": lambda mask: scipy.sparse.bsr_array(mask.numpy(), blocksize=(5, 5)),
}


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_mask(form):
    mask = random_mask(35, 50, block=8)
    assert torch.equal(ziggs.compile(FORMS[form](mask)).to_dense(), mask[None, None])


def test_options_mean_what_the_programs_take():
    cells = torch.ones(3, 3).tril()
    with pytest.raises(ziggs.InputError, match=r"causal=True .* causal=False"):
        ziggs.compile(cells, block=16)
    schedule = ziggs.compile(cells, block=np.int64(16), tokens=40, causal=True)
    assert (schedule.shape, schedule.block, schedule.live_pairs) == ((1, 1, 40, 40), 16, 820)
    assert torch.equal(ziggs.compile(cells, invert=True).to_dense()[0, 0], cells == 0)
    with pytest.raises(ziggs.InputError, match="query_offset=0"):
        ziggs.compile(torch.ones(3, 5, dtype=torch.bool), causal=True)
    with pytest.raises(ziggs.InputError, match="1 axis"):
        ziggs.compile(torch.ones(3))
    with pytest.raises(TypeError, match="mask is a function"):
        ziggs.compile(lambda b, h, q, k: q >= k)


def test_patterns_and_files():
    pattern = {"pattern": "documents", "lengths": np.array([30, 10]), "tokens": 40}
    expected = torch.block_diag(torch.ones(30, 30), torch.ones(10, 10)).bool()
    Path("pattern.json").write_text(json.dumps({**pattern, "lengths": [30, 10]}))
    np.save("mask.npy", expected.numpy())
    for source in pattern, "pattern.json", Path("mask.npy"):
        assert torch.equal(ziggs.compile(source, causal=True).to_dense()[0, 0], expected.tril())
    with pytest.raises(ziggs.InputError, match='"widow" is unknown'):
        ziggs.compile({"pattern": "sliding_window", "widow": 3, "tokens": 8})


def test_schedules_combine_and_select_heads():
    left, right = random_mask(4, 40, 40), random_mask(2, 1, 40, 40)
    a, b = ziggs.compile(left), ziggs.compile(right)
    assert torch.equal((a | b).to_dense(), left | right)
    assert torch.equal((a & b).select_heads([3, 0]).to_dense(), (left & right)[:, [3, 0]])
    with pytest.raises(ziggs.InputError, match=r"\[1, 4, 40, 40\] and \[1, 1, 40, 41\]"):
        a | ziggs.compile(random_mask(40, 41))


DOCUMENTS = torch.arange(150) // torch.tensor([[40], [61]])
MASK_MODS = {
    "causal": lambda b, h, q, k: q >= k,
    "dilated": lambda b, h, q, k: (q - k) % 3 == 0,
    "by head": lambda b, h, q, k: (q - k).abs() <= 10 + 30 * h,
    "documents": lambda b, h, q, k: DOCUMENTS[b, q] == DOCUMENTS[b, k],
    "chained": lambda b, h, q, k: DOCUMENTS[b][q] > DOCUMENTS[b][k],
    "keys only": lambda b, h, q, k: k < 77,
}


@pytest.mark.parametrize("name", MASK_MODS)
@pytest.mark.parametrize("block", [128, (16, 32)])
def test_a_block_mask_keeps_every_token(name, block):
    sizes = MASK_MODS[name], 2, 3, 131, 150, "cpu"
    assert torch.equal(ziggs.compile(create_block_mask(*sizes, block)).to_dense(), create_mask(*sizes))


def test_a_block_mask_ends_at_its_counts():
    counts, indices = torch.tensor([1, 0]).int(), torch.tensor([[1, 0], [0, 1]]).int()
    full_counts, full_indices = torch.tensor([0, 1]).int(), torch.tensor([[0, 0], [0, 1]]).int()
    mask = BlockMask.from_kv_blocks(counts, indices, full_counts, full_indices, BLOCK_SIZE=16)
    mask.kv_indices[..., 1] = 999
    schedule = ziggs.compile(mask)
    assert schedule.block == 16
    assert torch.equal(schedule.to_dense()[0, 0], torch.kron(1 - torch.eye(2), torch.ones(16, 16)).bool())
    mask.kv_indices[0, 0] = 2
    with pytest.raises(ziggs.InputError, match="outside its 2 columns"):
        ziggs.compile(mask)


def test_a_broadcast_block_mask_says_how_many_heads_if_its_mod_reads_them():
    both = and_masks(MASK_MODS["causal"], MASK_MODS["dilated"])
    assert ziggs.compile(create_block_mask(both, None, None, 100, 100, "cpu"), heads=3).shape == (1, 1, 100, 100)
    mask = create_block_mask(MASK_MODS["by head"], None, None, 100, 100, "cpu")
    with pytest.raises(ziggs.InputError, match=r"uses its head index.*heads="):
        ziggs.compile(mask)
    assert torch.equal(ziggs.compile(mask, heads=3).to_dense(), create_mask(mask.mask_mod, 1, 3, 100, 100, "cpu"))


def test_the_programs_and_the_package_read_each_others_files():
    mask = random_mask(3, 40, 50)
    ziggs.compile(mask).save("saved.zsched")
    sched = Path(os.environ["ZIGGS_BIN"], "ziggs-sched")
    subprocess.run([sched, "export", "saved.zsched", "-o", "back.npy"], check=True)
    subprocess.run([sched, "compile", "back.npy"], check=True)
    loaded = ziggs.load("schedules/back.zsched")
    for schedule in loaded, pickle.loads(pickle.dumps(loaded)), copy.deepcopy(loaded):
        assert torch.equal(schedule.to_dense()[0], mask)
        assert [program["order"] for program in schedule.programs] == ["learned"]
    Path("cut.zsched").write_bytes(Path("saved.zsched").read_bytes()[:-3])
    with pytest.raises(ziggs.InputError, match=r"cut\.zsched"):
        ziggs.load("cut.zsched")


def test_learning_and_tuning_are_asked_for():
    schedule = ziggs.compile(random_mask(200, 200))
    tensors = inputs(queries=200, dtype=torch.bfloat16)
    with pytest.raises(ziggs.InputError, match="no program"):
        ziggs.attention(*tensors, schedule, strict=True)
    expected = ziggs.attention(*tensors, schedule)
    assert (schedule.programs, [plan.source for plan in schedule.plans]) == ([], ["heuristic"])

    problem = {"gpu": "h100", "heads": 4, "kv_heads": 2, "head_dim": 16, "dtype": torch.bfloat16}
    learned = schedule.learn(**problem)
    torch.testing.assert_close(ziggs.attention(*tensors, learned, strict=True), expected, atol=0.02, rtol=0)
    assert learned.plans == [("attention", "cpu", 2, 4, 2, 16, 16, "bf16", "schedule")]
    problem["gpu"] = "a10"
    both = learned.tune(**problem).learn(**problem)
    assert [(program["gpu"], program["source"]) for program in both.programs] == [
        ("h100", "compiled"),
        ("a10", "modelled"),
    ]


def test_equal_masks_share_their_plans_and_old_plans_are_dropped():
    mask = torch.ones(300, 300, dtype=torch.bool)
    first, second = ziggs.compile(mask), ziggs.compile(mask.numpy())
    for tokens in range(1, 260):
        ziggs.attention(*inputs(1, 1, 1, tokens, 1, dim=8), first, crop=True, query_offset=0)
    assert len(second.plans) == 256


def test_a_head_that_many_masks_have_is_stored_once():
    class Heap(ctypes.Structure):
        _fields_ = (("before", ctypes.c_size_t * 7), ("used_bytes", ctypes.c_size_t), ("after", ctypes.c_size_t * 2))

    heap = ctypes.CFUNCTYPE(Heap)(("mallinfo2", ctypes.CDLL(None)))
    heads = torch.rand(10, 100, 100) < 0.3
    masks = [heads[torch.randint(10, (8,))] for _ in range(100)]
    before = heap().used_bytes
    schedules = [ziggs.compile(mask, block=16) for mask in masks]
    # Stored whole, they take 20 MB.
    assert heap().used_bytes - before < 1.5e6
    del schedules[:-1]
    assert torch.equal(schedules[0].to_dense()[0, :, ::16, ::16], masks[-1])
