"""`ziggs-tune --audit` with no card. tests/python compares its figures with the package's."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from programs import BIN, run


def audit(arguments: str, status: int = 0):
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    return run(BIN / "ziggs-tune", "--audit", *arguments.split(), status=status, env=hidden)


def tensors():
    return dict(zip("qkv", np.random.default_rng(0).normal(size=(3, 1, 2, 96, 8)).astype("f4"), strict=True))


def test_the_mass_is_that_of_the_blocks_that_are_not_dropped() -> None:
    given = tensors()
    np.savez("layer.npz", **given)
    figures = json.loads(audit("layer.npz --block 16 --keep 3 --dropped dropped.npy --json").stdout)
    kept = ~np.load("dropped.npy")
    weights = np.exp(given["q"] @ given["k"].swapaxes(2, 3) / 8**0.5)
    mass = (weights * kept.repeat(16, 2).repeat(16, 3)).sum(3) / weights.sum(3)
    assert (figures["device"], figures["kept_blocks"], figures["visible_blocks"]) == ("cpu", 36, 72)
    assert (figures["mean_mass"], figures["worst_mass"]) == pytest.approx((mass.mean(), mass.min()), rel=1e-5)

    text = audit("layer.npz --block 16 --keep 3")
    assert "36 kept of 72" in text.stdout
    assert f"{100 * mass.mean():.3g}% as a mean" in text.stdout
    assert "auditing on the CPU" in text.stderr


def test_the_way_of_saving_changes_nothing() -> None:
    np.savez("layer.npz", **tensors())
    plain = audit("layer.npz --block 16 --mass 0.6 --json").stdout
    others = {name: np.asfortranarray(x).astype(">f4") for name, x in tensors().items()}
    np.savez_compressed("layer.npz", positions=np.arange(96), **others)
    assert audit("layer.npz --block 16 --mass 0.6 --json").stdout == plain


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        ({}, "", "--audit needs --keep or --mass"),
        ({}, "-k 3 --dropped layer.npz", "does not end in .npy"),
        ({"v": None}, "-k 3", "layer.npz: it has no tensor named v"),
        ({"q": np.zeros((2, 96, 8), "f4")}, "-k 3", "q has the shape [2, 96, 8], but it must be [batch, heads"),
        ({"q": np.zeros((1, 2, 96, 8))}, "-k 3", "but it must be bf16, fp16 or fp32"),
        ({"k": np.zeros((1, 2, 96, 8), "f2")}, "-k 3", "layer.npz: k is fp16"),
        ({"q": np.zeros((1, 2, 0, 8), "f4")}, "-k 3", "no axis may be empty"),
        ({"v": np.zeros((1, 2, 95, 8), "f4")}, "-k 3", "they may differ only in the last axis"),
        ({"q": np.zeros((1, 2, 32, 8), "f4")}, "-k 3", "query_offset must give the key position"),
    ],
)
def test_bad_input_is_refused(change, flags, message) -> None:
    np.savez("layer.npz", **{name: x for name, x in (tensors() | change).items() if x is not None})
    before = Path("layer.npz").read_bytes()
    assert message in audit(f"layer.npz {flags}", status=2).stderr
    assert Path("layer.npz").read_bytes() == before
