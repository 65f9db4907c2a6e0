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
from safetensors.torch import save_file
from test_decode import Cache
from test_dynamic import check, expand


@pytest.fixture(autouse=True)
def untuned_afterwards():
    yield
    ziggs.use_tuning(None)


def run_tuner(arguments):
    """A candidate that is wrong would leave a warning."""
    command = [Path(os.environ["ZIGGS_BIN"], "ziggs-tune"), *arguments.split(), "--json", "--quiet"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return [json.loads(line) for line in done.stdout.splitlines()]


def tune(arguments):
    """The results by operation."""
    results = run_tuner(arguments)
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
        ("--topk 300x20000 -k 50 --shortest 7", "topk"),
        ("--select 2x3000 --keep 9 --causal --head-dim 64", "select-blocks"),
    ],
)
def test_what_has_no_choice_is_timed_and_stores_nothing(arguments, op):
    assert tune(arguments)[op]["times_modelled_floor"] > 1
    assert not list(Path().iterdir())


@needs_gpu
def test_recall_rises_with_the_steps():
    none, few, all_bits = (tune(f"--topk 2000x256 -k 32 --dtype bf16 --steps {n}")["topk"]["recall"] for n in (0, 2, 7))
    assert 0.5 < none < few < all_bits == 1


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--keep 4 --causal --look-ahead", {"top_k": 4, "causal": True, "look_ahead": True}),
        ("--mass 0.5 --score min-max --scale 0.3", {"mass": 0.5, "score": "min_max", "scale": 0.3}),
        ("-k 5 --shortlist 6 --share-heads", {"top_k": 5, "shortlist": 6, "share_heads": True}),
        ("-k 5 --sink-blocks 0 --local-blocks 2", {"top_k": 5, "sink_blocks": 0, "local_blocks": 2}),
    ],
)
def test_the_audit_of_a_file_is_that_of_its_tensors(device, flags, options):
    shapes = {"q": (2, 4, 100, 32), "k": (2, 2, 180, 32), "v": (2, 2, 180, 48)}
    tensors = {name: torch.randn(shape, dtype=torch.bfloat16) for name, shape in shapes.items()}
    save_file(tensors, "layer.safetensors")
    where = "--cpu" * (device == "cpu")
    (found,) = run_tuner(f"--audit layer.safetensors --block 16 --query-offset 80 --dropped d.npy {flags} {where}")
    audit = ziggs.audit(*(x.to(device) for x in tensors.values()), block=16, query_offset=80, **options)
    assert (found["device"] == "cpu") == (device == "cpu")
    for name in "visible_blocks", "kept_blocks", "mean_mass", "worst_mass", "max_error", "relative_error":
        assert found[name] == getattr(audit, name)
    assert (found["worst_item"], found["worst_head"], found["worst_query"]) == audit.worst_query
    for name in "bf16", "int8":
        assert (found[f"{name}_same_rows"], found[f"{name}_overlap"]) == getattr(audit, name)
    assert np.array_equal(np.load("d.npy"), audit.dropped.cpu())
