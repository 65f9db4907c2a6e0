import json
from pathlib import Path

import numpy as np
import pytest
from programs import BIN, QUICK, exported, lines, run, save_mask, sched, snapshot

OPERATIONS = ["attention", "sddmm", "spmm", "spmm-transposed", "linear"]


def tune(*arguments, status=0):
    """No test machine has an A10, so this is always the model."""
    return run(BIN / "ziggs-tune", "--gpu", "a10", "--json", *arguments, status=status)


@pytest.mark.parametrize("operation", OPERATIONS)
def test_each_operation_replays_to_the_users_mask(operation):
    mask = save_mask("mask.npy", shape=(2, 20, 33))
    sched("compile", "mask.npy", *QUICK, "--op", operation, "--dtype", "fp32")
    assert np.array_equal(exported("schedules/mask.zsched"), mask)
    sched("show", "schedules/mask.zsched", "-o", "mask.html")
    assert f"{operation} on the h100" in Path("mask.html").read_text()


def test_operations_share_a_schedule_and_are_skipped_one_by_one():
    save_mask("mask.npy")
    sched("compile", "mask.npy", *QUICK, "--op", "spmm")
    results = lines(sched("compile", "mask.npy", *QUICK, "--op", "sddmm,spmm", "--json"))
    assert [(result["op"], result["status"]) for result in results] == [("sddmm", "compiled"), ("spmm", "unchanged")]


def test_only_attention_limits_the_dims():
    save_mask("mask.npy")
    sched("compile", "mask.npy", *QUICK, "--op", "sddmm,spmm", "--head-dim", "1001")
    before = snapshot("schedules")
    for result in (
        sched("compile", "mask.npy", *QUICK, "--head-dim", "1001", status=2),
        tune("mask.npy", *QUICK, "--head-dim", "1001", status=2),
    ):
        assert "mask.npy: the head dim is 1001" in result.stderr
    assert snapshot("schedules") == before


def test_the_tuner_says_that_it_modelled_and_keeps_a_record_for_each_operation():
    mask = save_mask("mask.npy")
    result = tune("mask.npy", "--block", "16", "--op", "attention,sddmm")
    assert "ranking by the cost model for the a10" in result.stderr
    for line, label in zip(lines(result), ("a10", "a10_sddmm"), strict=True):
        record = json.loads(Path(f"schedules/mask.{label}.tune.json").read_text())
        assert (line["name"], line["gpu"], line["source"]) == ("mask", "a10", "modelled")
        assert line["microseconds"] == min(candidate["modelled_us"] for candidate in record["candidates"])
    assert np.array_equal(exported("schedules/mask.zsched"), mask)
    sched("merge", "schedules", "-o", "merged")
    assert snapshot("merged") == snapshot("schedules")


def test_the_tuner_leaves_no_trace_of_bad_input():
    Path("bad.npy").write_text("not a mask")
    assert "bad.npy" in tune("bad.npy", status=2).stderr
    assert not Path("schedules").exists()


def test_backward_is_two_programs_in_both_tools():
    mask = np.random.default_rng(0).random((4, 9, 7)) < 0.4
    np.save("mask.npy", mask)
    options = "mask.npy", "--block", "16", "--kv-heads", "2", "--op", "backward", "--json"
    for result in sched("compile", *options), run(BIN / "ziggs-tune", *options, "--gpu", "a100", "-o", "tuned"):
        assert [line["op"] for line in lines(result)] == ["backward", "backward-keys"]
    shown = lines(sched("show", "tuned/mask.zsched", "--json"))
    assert [(line["heads"], line["kv_heads"]) for line in shown] == [(4, 2)] * 2
    sched("show", "schedules/mask.zsched", "-o", "mask.html")
    sched("compile", *options[:-3], "--op", "backward-keys", "-o", "keys")
    sched("export", "keys/mask.zsched", "-o", "back.npy")
    assert np.array_equal(np.load("back.npy"), mask)
