import json
from pathlib import Path

import pytest
from programs import BIN, QUICK, by_name, run, save_mask, sched, snapshot
from test_show import Page

MODEL = ("--gpu", "a10", *QUICK)
HOSTILE = '<img src=x onerror="alert(1)">&lt;'


def tune(*arguments, status=0):
    return run(BIN / "ziggs-tune", *arguments, status=status)


def synthetic_record(**changes):
    """No card gave these times."""
    problem = {"op": "attention", "batch": 2, "heads": 1, "kv_heads": 1, "head_dim": 64, "value_dim": 64}
    return {
        "name": "made-up",
        **problem,
        "dtype": "bf16",
        "gpu": "synthetic",
        "source": "measured",
        "microseconds": 100,
        "version": "0.1.0",
        "tokens": 1000,
        "live_flop": 5e9,
        "model": {"gpu": "h100", "floor_us": 40, "dense_us": 300},
        "winner": "steady",
        "candidates": [
            {"name": HOSTILE, "modelled_us": 80, "samples_us": [90] * 6, "final_samples_us": [130] * 20},
            {"name": "steady", "modelled_us": 90, "samples_us": [99] * 6, "final_samples_us": [100] * 18 + [120, 900]},
            {"name": "<script>", "failure": "</p><script>"},
        ],
    } | changes


def save_record(record, path="made-up.synthetic.tune.json"):
    Path(path).write_text(json.dumps(record))
    return path


def test_a_replay_reports_its_figures_as_replayed_and_stores_nothing():
    path = save_record(synthetic_record())
    assert by_name(tune("--replay", ".", "--json", "--price", "3.6"))["made-up"] == {
        "name": "made-up",
        "op": "attention",
        "gpu": "synthetic",
        "source": "replayed",
        "microseconds": 100,
        "winner": "steady",
        "candidates": 3,
        "cut_short": False,
        "p95_us": 120,
        "live_tflops": 50,
        "times_modelled_floor": 2.5,
        "gain_over_modelled_dense": 3,
        "million_tokens_cost": pytest.approx(1e-4),
    }
    text = tune("--replay", path, "--price", "3.6").stdout
    assert all(words in text for words in ("P95 120 us, of 20 replayed samples", "0.000100 for a million tokens"))
    assert list(snapshot(".")) == [path]
    assert "--gpu" in tune("--replay", path, "--gpu", "h100", status=2).stderr


def test_the_report_gives_energy_and_clocks_and_warns_of_a_slowdown():
    record = synthetic_record()
    assert "not in the record" in tune("--replay", save_record(record)).stdout
    record["candidates"][1] |= {
        "clocks_mhz": [1400, 1700, 1750],
        "throttles": ["thermal slowdown"],
        "repeats": 2,
        "energy": {"call_mj": 65, "watts": 650},
    }
    result = tune("--replay", save_record(record))
    assert all(words in result.stdout for words in ("65 mJ", "1400 to 1750 MHz, with thermal", "over 2 times"))
    assert "in doubt" in result.stderr
    line = by_name(tune("--replay", ".", "--json"))["made-up"]
    assert (line["call_mj"], line["clock_mhz"]) == (65, 1700)


def test_names_stay_text_in_the_page():
    path = save_record(synthetic_record(name=HOSTILE, gpu="<i>synthetic"))
    tune("--replay", path, path, "--report", "page.html")
    page = Page("page.html")
    assert not page.sources
    assert {"svg", "table"} <= page.tags
    assert not {"script", "img"} & page.tags
    assert page.text.count(HOSTILE) == 6
    assert "<i>synthetic" in page.text


@pytest.mark.parametrize(
    "changes",
    [
        {"source": "replayed"},
        {"source": "modelled"},
        {"winner": "<script>"},
        {"candidates": 3},
        {"candidates": [{"name": "steady", "modelled_us": 1, "samples_us": [-1]}]},
        {"op": "backflip"},
        {"tokens": 0},
        {"key": dict.fromkeys(["card", "compiler", "kernel_source", "pattern", "settings"], "another")},
    ],
)
def test_a_bad_record_is_refused(changes):
    path = save_record(synthetic_record(**changes))
    assert f"{path}: the tuning record" in tune("--replay", path, status=2).stderr


def test_a_record_with_no_samples_or_key_opens_merges_and_is_tuned_over():
    old = synthetic_record(candidates=[{"name": "steady", "modelled_us": 90, "measured_us": 100}])
    for key in ("model", "tokens", "live_flop"):
        del old[key]
    line = by_name(tune("--replay", save_record(old), "--json", "--report", "page.html"))["made-up"]
    assert (line["source"], line["microseconds"], line.get("p95_us")) == ("replayed", 100, None)

    save_mask("mask.npy")
    tune("mask.npy", *MODEL)
    whole = snapshot("schedules")
    record = json.loads(whole["mask.a10.tune.json"])
    for key in ("key", "model", "tokens", "live_flop"):
        del record[key]
    save_record(record, "schedules/mask.a10.tune.json")
    sched("merge", "schedules", "-o", "merged")
    assert snapshot("merged") == snapshot("schedules")
    assert by_name(tune("--replay", "merged", "--json"))["mask"]["source"] == "modelled"
    tune("mask.npy", *MODEL)
    assert snapshot("schedules") == whole


def test_a_modelled_report_says_so_and_needs_no_new_search():
    mask = save_mask("mask.npy")
    first = by_name(tune("mask.npy", *MODEL, "--json"))["mask"]
    assert first["live_tflops"] == pytest.approx(mask.sum() * 16**2 * 16 * 4 * 64 / first["microseconds"] / 1e6)
    assert first["times_modelled_floor"] > 1
    assert "p95_us" not in first
    assert by_name(tune("mask.npy", *MODEL, "--json"))["mask"] == first | {"status": "unchanged"}
    assert by_name(tune("mask.npy", *MODEL, "--json", "--force"))["mask"] == first
    *figures, _ = tune("mask.npy", *MODEL, "--price", "2", "--report", "page.html").stdout.splitlines()
    assert len(figures) == 6
    assert all("modelled" in line for line in figures)
    assert "measured" not in Page("page.html").text


def test_a_search_that_was_cut_short_is_done_again_with_more_time():
    save_mask("mask.npy")
    hurried = ("mask.npy", *MODEL, "--json", "--budget", "1e-12")
    line = by_name(tune(*hurried))["mask"]
    assert (line["cut_short"], line["candidates"]) == (True, 1)
    assert by_name(tune(*hurried))["mask"]["status"] == "unchanged"
    line = by_name(tune(*hurried[:-2]))["mask"]
    assert (line["cut_short"], line["status"]) == (False, "tuned")


@pytest.mark.parametrize("option", ["--budget=0", "--budget=10s", "--price=nan", "--price=-1", "--report=mask.zsched"])
def test_a_bad_option_is_named(option):
    assert option.split("=")[0] in tune("mask.npy", option, status=2).stderr
