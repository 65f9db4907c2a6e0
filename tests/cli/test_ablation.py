import json
from pathlib import Path

import pytest
from programs import BIN, by_name, exported, run, save_mask, sched


def test_the_ablation_has_the_compilers_own_times_and_nothing_beats_the_optimum():
    save_mask("mask.npy", shape=(64, 64))
    Path("mask.json").write_text(json.dumps({"block": 16, "batch": 64}))
    lines = run(BIN / "ziggs-ablate", "mask.npy", "--small-groups", "2").stdout.splitlines()
    assert "modelled for the h100" in lines[0]
    orders, gaps = (line.split("|")[2:-1] for line in lines if line.startswith("| mask "))
    unshared, row_major, _, greedy, _, random, annealed, learned = map(float, orders[:-1])
    for order, time in {"unshared": unshared, "row-major": row_major, "greedy": greedy, "learned": learned}.items():
        compiled = by_name(sched("compile", "mask.npy", "--order", order, "--json"))["mask"]
        assert time == pytest.approx(compiled["modelled_us"], abs=0.051)
    assert max(random, annealed, learned) < greedy
    assert int(orders[-1].replace(",", "")) > 0
    assert float(gaps[0]) >= float(gaps[1]) >= 1


def test_each_ways_schedule_is_written_with_its_modelled_time_and_the_same_mask():
    mask = save_mask("mask.npy", shape=(32, 32))
    Path("mask.json").write_text(json.dumps({"block": 16}))
    lines = run(BIN / "ziggs-ablate", "mask.npy", "--small-groups", "0", "-o", "out").stdout.splitlines()
    headings, times = ([cell.strip() for cell in lines[at].split("|")[2:-2]] for at in (2, 4))
    assert len(headings) == len(list(Path("out").iterdir())) == 8
    for heading, time in zip(headings, times, strict=True):
        schedule = Path("out", heading.lower().replace(" ", "-"), "mask.zsched")
        assert (exported(schedule) == mask).all()
        program = json.loads(sched("show", schedule, "--json").stdout)
        assert program["modelled_us"] == pytest.approx(float(time), abs=0.051)
