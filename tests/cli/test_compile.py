import json
import os
from pathlib import Path

import numpy as np
import pytest
from programs import QUICK, ROOT, by_name, compile_quickly, exported, save_mask, sched, snapshot


@pytest.mark.parametrize("shape", [(1, 1), (100, 172), (3, 40, 40), (2, 3, 33, 17)])
def test_a_mask_comes_back_with_no_options(shape):
    mask = save_mask("mask.npy", shape=shape)
    result = sched("compile", "mask.npy")
    assert sorted(snapshot("schedules")) == ["mask.zsched", "orders.ztable"]
    assert f"{shape[-2]} x {shape[-1]}" in result.stderr
    back = exported("schedules/mask.zsched")
    assert back.dtype == bool
    assert np.array_equal(back, mask)


@pytest.mark.parametrize("order", ["unshared", "row-major", "greedy", "learned"])
def test_json_gives_the_figures(order):
    mask = save_mask("mask.npy", shape=(2, 32, 32))
    figures = by_name(sched("compile", "mask.npy", "--block", "32", "--order", order, "--json"))["mask"]
    assert figures["order"] == order
    assert figures["live_pairs"] == mask.sum() * 32 * 32
    assert figures["unshared_bytes"] == (2 * 1024 + 2 * mask.sum() * 32) * 64 * 2
    assert figures["compulsory_bytes"] <= figures["loaded_bytes"]
    assert 0 < figures["metadata_bytes"] < os.path.getsize("schedules/mask.zsched")
    assert figures["modelled_us"] > 0
    assert np.array_equal(exported("schedules/mask.zsched"), mask)


def test_metadata_takes_under_four_bytes_for_each_live_cell():
    mask = save_mask("mask.npy", shape=(128, 128))
    assert compile_quickly("mask.npy")["mask"]["metadata_bytes"] <= 4 * mask.sum()


def test_options_override_the_defaults_beside_a_mask():
    save_mask("mask.npy")
    Path("mask.json").write_text(json.dumps({"block": 16, "heads": 8, "head_dim": 128, "batch": 3}))
    options = ["--heads", "4", "--kv-heads", "2", "--value-dim", "32", "--dtype", "fp16", "--gpu", "A100"]
    figures = by_name(sched("compile", "mask.npy", "mask.json", "--json", "--smem", "60000", *options))["mask"]
    expected = {"block": 16, "batch": 3, "heads": 4, "kv_heads": 2, "head_dim": 128, "value_dim": 32, "dtype": "fp16"}
    assert figures | expected | {"gpu": "a100"} == figures
    assert figures["smem_bytes"] <= 60000


def test_mask_options_reach_the_reader():
    ones = np.ones((8, 12), bool)
    np.savez("two.npz", other=ones, wanted=~ones)
    sched("compile", "two.npz", "--key", "wanted", "--invert", "--causal", "--query-offset", "4", "--tokens", "8,12")
    assert np.array_equal(exported("schedules/two.zsched"), np.tril(ones, 4))
    np.save("zeros.npy", np.zeros((8, 12), np.float32))
    assert "--values" in sched("compile", "zeros.npy", status=2).stderr
    sched("compile", "zeros.npy", "--values", "additive")
    assert np.array_equal(exported("schedules/zeros.zsched"), ones)


def test_the_shipped_patterns_compile():
    figures = by_name(sched("compile", ROOT / "patterns", "--order", "greedy", "--json"))
    names = {str(path.relative_to(ROOT / "patterns").with_suffix("")) for path in (ROOT / "patterns").rglob("*.json")}
    assert set(figures) == names
    assert all(record["live_pairs"] > 0 for record in figures.values())


def test_the_bytes_do_not_depend_on_threads_or_on_the_form_of_the_file():
    mask = save_mask("mask.npy", shape=(3, 40, 40))
    np.savez("mask.npz", mask.astype(np.float32))
    sched("compile", "mask.npy", "--block", "16", "-o", "one", "--threads", "1")
    sched("compile", "mask.npz", "--block", "16", "-o", "many", "--threads", "5")
    assert snapshot("one") == snapshot("many")


def test_a_table_serves_the_next_compile():
    save_mask("mask.npy")
    first = compile_quickly("mask.npy", "-o", "first")["mask"]
    second = compile_quickly("mask.npy", "-o", "second", "--table", "first/orders.ztable")["mask"]
    assert first["table_misses"] > 0
    assert (second["table_hits"], second["table_misses"]) == (first["table_hits"] + first["table_misses"], 0)
    assert second["modelled_us"] == first["modelled_us"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "subcommand"),
        ("compile", "PATTERN"),
        ("compile absent.npy", "absent.npy"),
        ("compile mask.npy --frobnicate", "--frobnicate"),
        ("compile mask.npy --block 0", "--block"),
        ("compile mask.npy --heads 2.5", "--heads"),
        ("compile mask.npy --tokens 100", "mask.npy"),
        ("compile mask.npy --head-dim 60", "60"),
        ("compile mask.npy --gpu v100", "h200"),
        ("compile mask.npy --smem 100", "budget"),
        ("compile mask.npy --op attention,forward", "backward"),
        ("compile mask.npy --order best", "row-major"),
        ("compile mask.npy --causal --no-causal", "contradict"),
        ("compile mask.npy --check --force", "contradict"),
        ("compile mask.npy --shard 3/2", "--shard"),
        ("compile mask.npy --table mask.npy", "not a Ziggs table"),
        ("compile mask.npy -o mask.npy", "not a directory"),
        ("export mask.npy -o back.npy", "not a Ziggs schedule"),
        ("export mask.zsched", "-o"),
        ("show absent.zsched", "absent.zsched"),
        ("merge absent", "absent"),
    ],
)
def test_bad_usage_names_its_cause_and_writes_nothing(arguments, cause):
    save_mask("mask.npy")
    result = sched(*arguments.split(), status=2)
    assert result.stderr.startswith("error: ")
    assert cause in result.stderr
    assert os.listdir() == ["mask.npy"]


def test_bad_input_leaves_the_outputs_as_they_were():
    save_mask("mask.npy")
    sched("compile", "mask.npy", *QUICK)
    before = snapshot("schedules")
    Path("mask.npy").write_bytes(Path("mask.npy").read_bytes()[:-9])
    assert "mask.npy" in sched("compile", "mask.npy", *QUICK, status=2).stderr
    sched("export", "schedules/mask.zsched", "-o", "schedules/mask.zsched", status=2)
    sched("show", "schedules/mask.zsched", "-o", "schedules/orders.ztable", status=2)
    assert snapshot("schedules") == before


def test_help_and_version():
    assert sched("--version").stdout.startswith("ziggs-sched 0.")
    assert all(command in sched("--help").stdout for command in ("compile", "export", "show", "merge"))
    assert "--query-offset" in sched("compile", "--help").stdout
