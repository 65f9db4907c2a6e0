"""`ziggs-tune` on the operations that have no schedule, and `use_tuning`."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
import ziggs
from conftest import needs_gpu
from test_decode import Cache
from test_dynamic import check, expand


@pytest.fixture(autouse=True)
def untuned_afterwards():
    yield
    ziggs.use_tuning(None)


def tune(arguments):
    """The results by operation. A candidate that is wrong would leave a warning."""
    command = [Path(os.environ["ZIGGS_BIN"], "ziggs-tune"), *arguments.split(), "--json", "--quiet"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    results = [json.loads(line) for line in done.stdout.splitlines()]
    for each in results:
        assert each["name"] == arguments.split()[1].split(".")[0]
        assert each["gpu"]
        assert each["source"] == "measured"
        assert 0 < each["microseconds"] <= each.get("default_us", np.inf)
    return {each["op"]: each for each in results}


def test_a_file_of_another_kind_is_refused():
    Path("notes.txt").write_text("This is no file of tuned choices at all.")
    with pytest.raises(ziggs.InputError, match=r"notes\.txt: this is not a Ziggs tiles file"):
        ziggs.use_tuning("notes.txt")


@needs_gpu
@pytest.mark.parametrize("options", ["", "--keep 20 --fp8 --queries 3 --shortest 50"])
def test_tuned_decode_gives_the_same_results(options):
    results = tune(f"--decode 2x2000 --heads 6 --kv-heads 2 --head-dim 64 --page 32 {options}")
    assert list(results) == ["decode", "select-pages"][: 2 if options else 1]
    assert results["decode"]["candidates"] > 1
    cache = Cache(torch.device("cuda"), sizes=(2000, 700), stored=torch.float8_e4m3fn if options else None)
    q = cache.queries(6 if options else 2)
    selection = cache.select(q, cache.summaries(2), top_k=20) if options else None
    expected = cache.decode(q, selection=selection)
    ziggs.use_tuning("tuned.ztiles")
    torch.testing.assert_close(cache.decode(q, selection=selection), expected, atol=4e-3, rtol=2e-2)


@needs_gpu
def test_tuned_dynamic_masks_meet_the_bounds():
    blocks = torch.rand(1, 4, 8, 8) < 0.5
    np.save("sample.npy", blocks.numpy())
    results = tune("--dynamic sample.npy --block 32 --causal --kv-heads 2 --op attention,backward")
    assert list(results) == ["attention", "backward", "backward-keys"]
    ziggs.use_tuning("tuned.ztiles")
    tensors = [torch.randn(1, heads, 256, 64, device="cuda", dtype=torch.bfloat16) for heads in (4, 2, 2)]
    check(
        ziggs.DynamicMask.from_blocks(blocks.cuda(), block=32, causal=True), expand(blocks, 32, 256, 256, True), tensors
    )


@needs_gpu
@pytest.mark.parametrize(
    ("arguments", "op"),
    [
        ("--topk 300x20000 -k 50", "topk"),
        ("--topk 5x777 -k 9 --dtype int8 --unsorted", "topk"),
        ("--select 2x3000 --keep 9 --causal --head-dim 64", "select-blocks"),
    ],
)
def test_what_has_no_choice_is_timed_and_stores_nothing(arguments, op):
    assert tune(arguments)[op]["times_modelled_floor"] > 1
    assert not list(Path().iterdir())
