"""What `ziggs-tune` says of operations with no schedule before it needs a card. tests/python runs them on one."""

import os
from pathlib import Path

import numpy as np
import pytest
from programs import BIN, ROOT, run, save_mask, sched


def tune(arguments: str, status: int) -> str:
    save_mask("m.npy")
    Path("patterns").symlink_to(ROOT / "patterns")
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    return run(BIN / "ziggs-tune", *arguments.split(), status=status, env=hidden).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--weights 64x0", "'0' is not a whole number"),
        ("--weights 64x64 --tokens 16,", "'' is not a whole number"),
        ("--weights 64x64 --pattern 4:8", "not one of the patterns"),
        ("--weights w.zweights", "the weights are fp32, but a GPU needs"),
        ("--weights w.zweights --dtype int8", "has its own pattern and type"),
        ("--weights w.npy", "this is not a Ziggs weights file"),
        ("--weights 64x64 -o w.zweights", "this is not a Ziggs tiles file"),
        ("--decode 4096", "Give it as REQUESTSxTOKENS"),
        ("--decode 1x4096 --page 24", "1x4096: the number of tokens in a page is 24"),
        ("--decode 1x4096 --heads 12", "the number of query heads is 12"),
        ("--decode 1x4096 1x64 --shortest 100", "1x64: the length of the shortest request is 100"),
        ("--decode 1x4096 --dtype fp32", "'fp32' is not supported"),
        ("--decode 1x4096 -o w.zweights", "this is not a Ziggs tiles file"),
        ("--decode 1x4096 --topk", "--topk"),
        ("--dynamic m.npy", "m.npy: a dynamic mask is whole blocks or documents"),
        ("--dynamic m.npy --block 24", "must be a multiple of 16"),
        ("--dynamic m.npy --block 16 --op spmm", "only attention and backward"),
        ("--topk 8x100", "--topk needs -k"),
        ("--topk 8x100 -k 101", "8x100: k is 101"),
        ("--topk 8x100 -k 9 --shortest 101", "8x100: the length of the shortest row is 101"),
        ("--topk 8x100 -k 9 --steps -1", "'-1' is not a whole number"),
        ("--select 1x4096 --keep 3 --sink-blocks 3", "1x4096: top_k is 3"),
        ("--select 1x4096", "--select needs --keep or --mass"),
        ("--select 1x4096 --mass 2", "mass is 2"),
    ],
)
def test_bad_input_is_refused(arguments: str, message: str) -> None:
    np.save("w.npy", np.eye(8, dtype="f4"))
    sched("pack", "w.npy", "-o", "w.zweights")
    assert message in tune(arguments, status=2)


@pytest.mark.parametrize(
    "arguments",
    [
        "--weights 64x64",
        "--decode 2x4096 --keep 8 --fp8 --queries 3",
        "--dynamic patterns/smollm2 patterns/packed-documents.json --op attention,backward",
        "--topk 8x100 -k 10 --dtype int8 --steps 0 --shortest 5",
        "--select 1x4096 --keep 8 --causal",
    ],
)
def test_nothing_is_modelled_without_a_card(arguments: str) -> None:
    assert "needs a GPU" in tune(arguments, status=1)
    assert not list(Path().glob("*.ztiles"))
