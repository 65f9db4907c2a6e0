"""What `ziggs-tune --weights` says before it needs a card. tests/python/test_weights_gpu.py runs it on one."""

import os
from pathlib import Path

import numpy as np
import pytest
from programs import BIN, run, sched


def tune(*arguments: str, status: int) -> str:
    return run(
        BIN / "ziggs-tune", "--weights", *arguments, status=status, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    ).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["64x0"], "'0' is not a whole number"),
        (["64x64", "--tokens", "16,"], "'' is not a whole number"),
        (["64x64", "--pattern", "4:8"], "not one of the patterns"),
        (["w.zweights"], "the weights are fp32, but a GPU needs"),
        (["w.zweights", "--dtype", "int8"], "has its own pattern and type"),
        (["w.npy"], "this is not a Ziggs weights file"),
        (["64x64", "-o", "w.zweights"], "this is not a Ziggs tiles file"),
    ],
)
def test_bad_input_is_refused(arguments: list[str], message: str) -> None:
    np.save("w.npy", np.eye(8, dtype="f4"))
    sched("pack", "w.npy", "-o", "w.zweights")
    assert message in tune(*arguments, status=2)


def test_nothing_is_modelled_without_a_card() -> None:
    assert "tuning packed weights needs a GPU" in tune("64x64", status=1)
    assert not Path("weights.ztiles").exists()
