import base64
import json
import os
import shutil
import struct
import zlib
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
from programs import QUICK, ROOT, compile_quickly, exported, lines, save_mask, sched


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(Path(path).read_text(errors="replace"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.sources += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def visible_pixels(url):
    """Decodes an unfiltered PNG with a palette, and checks its chunks' sums."""
    png = base64.b64decode(url.removeprefix("data:image/png;base64,"), validate=True)
    chunks, at = {}, 8
    while at < len(png):
        end = at + 8 + int.from_bytes(png[at : at + 4], "big")
        assert zlib.crc32(png[at + 4 : end]) == int.from_bytes(png[end : end + 4], "big")
        chunks[png[at + 4 : at + 8]] = png[at + 8 : end]
        at = end + 4
    width, height = struct.unpack(">II", chunks[b"IHDR"][:8])
    indices = np.frombuffer(zlib.decompress(chunks[b"IDAT"]), np.uint8).reshape(height, width + 1)[:, 1:]
    return np.frombuffer(chunks[b"tRNS"], np.uint8)[indices] > 0


def test_the_page_draws_the_chosen_head_before_and_after_grouping():
    mask = save_mask("mask.npy", shape=(2, 100, 172))
    sched("compile", "mask.npy")
    summary = sched("show", "schedules/mask.zsched", "-o", "page.html", "--head", "1").stdout
    assert f"{mask.sum():,} live pairs" in summary
    page = Page("page.html")
    given, grouped, *_ = map(visible_pixels, page.sources)
    assert np.array_equal(given, mask[1])
    assert np.array_equal(grouped.sum(axis=0), mask[1].sum(axis=0))
    assert all(words in page.text for words in ("Slot use over time (modelled)", "compulsory", "Dense attention"))
    assert "no head 2" in sched("show", "schedules/mask.zsched", "-o", "page.html", "--head", "2", status=2).stderr


def test_backward_draws_the_key_value_head_of_the_chosen_head():
    mask = save_mask("mask.npy", shape=(4, 128, 40))
    sched("compile", "mask.npy", "--order", "greedy", "--op", "backward-keys", "--kv-heads", "2")
    sched("show", "schedules/mask.zsched", "-o", "page.html", "--head", "3")
    page = Page("page.html")
    assert np.array_equal(visible_pixels(page.sources[0]), np.hstack([mask[2].T, mask[3].T]))
    assert "40 keys down and 256 queries across, for key/value head 1" in page.text


def test_it_draws_the_mask_before_and_after_reordering():
    row, column = np.indices((256, 256))
    mask = (row - column) % 4 == 0
    np.save("phases.npy", mask)
    sched("compile", "phases.npy", "--batch", "64", "--dtype", "fp32")
    assert "reordered in 1 part" in sched("show", "schedules/phases.zsched", "-o", "page.html").stdout
    assert all(words in Page("page.html").text for words in ("tiles 25% full", "tiles 100% full"))
    before, after, *_ = map(visible_pixels, Page("page.html").sources)
    assert np.array_equal(before, mask)
    assert np.array_equal(after, row // 64 == column // 64)
    shared = lines(sched("show", "schedules/phases.zsched", "--shared-order", "--json"))[-1]
    assert (shared["pays"], shared["given_fill"], shared["fill"]) == (True, 0.25, 1)
    assert shared["modelled_us"] < shared["given_modelled_us"]


def test_it_says_when_reordering_does_not_apply():
    save_mask("blocks.npy")
    compile_quickly("blocks.npy")
    assert "stays as it is" in sched("show", "schedules/blocks.zsched", "--shared-order").stdout
    compile_quickly("blocks.npy", "--op", "spmm", "-o", "products")
    assert "--op attention" in sched("show", "products/blocks.zsched", "--shared-order", status=2).stderr


def test_it_says_whether_dense_attention_would_be_faster():
    np.save("diagonal.npy", np.eye(512, dtype=bool))
    np.save("full.npy", np.ones((512, 512), bool))
    compile_quickly("diagonal.npy")
    sched("compile", "full.npy", "--block", "16", "--order", "unshared", "--smem", "40000")
    assert "would be slower" in sched("show", "schedules/diagonal.zsched").stdout
    assert "would be faster" in sched("show", "schedules/full.zsched").stdout


def test_the_dense_time_does_not_depend_on_how_a_program_holds_the_mask():
    problem = {"tokens": 1850, "batch": 16, "heads": 4, "dtype": "fp32"}
    Path("mask.json").write_text(json.dumps(problem | {"pattern": "strided", "stride": 37, "causal": False}))
    (split,) = lines(sched("compile", "mask.json", "--json"))
    assert split["parts"] == 2
    assert split["dense_modelled_us"] == lines(sched("show", "schedules/mask.zsched", "--json"))[0]["dense_modelled_us"]
    (whole,) = lines(sched("compile", "mask.json", "--order", "greedy", "--json"))
    assert split["dense_modelled_us"] == whole["dense_modelled_us"]

    Path("mask.json").write_text(json.dumps(problem | {"pattern": "causal"}))
    plain, transposed = lines(sched("compile", "mask.json", *QUICK, "--op", "spmm,spmm-transposed", "--json"))
    assert plain["dense_modelled_us"] == transposed["dense_modelled_us"]


def test_a_program_that_loads_nothing_is_not_compared_with_unshared_blocks():
    np.save("empty.npy", np.zeros((8, 8), bool))
    assert sched("compile", "empty.npy", "--op", "spmm").stdout.endswith("loads 0 B\n")


def test_a_file_name_stays_text():
    name = os.fsdecode(b"<img src=x onerror=alert(1)>&amp;\"'\x1b[2J\n\xff")
    np.save(name, np.zeros((8, 8), bool))
    result = sched("compile", f"{name}.npy", "--json")
    assert json.loads(result.stdout)["name"] == name[:-1] + "\ufffd"
    shown = sched("show", f"schedules/{name}.zsched", "-o", "page.html")
    assert "\x1b" not in result.stderr + shown.stdout
    page = Page("page.html")
    assert "<img src=x onerror=alert(1)>&amp;\"'" in page.text
    assert "script" not in page.tags
    assert all(source.startswith("data:image/png") for source in page.sources)


def test_the_page_of_a_huge_mask_is_small():
    Path("huge.json").write_text(json.dumps({"pattern": "bigbird", "tokens": 1 << 20, "block": 128}))
    sched("compile", "huge.json", "--order", "greedy")
    sched("show", "schedules/huge.zsched", "-o", "page.html")
    assert os.path.getsize("page.html") < 500_000


def test_a_version_1_file_stays_readable():
    """Never regenerate the fixture: it stands for the files that users already have."""
    shutil.copy(ROOT / "tests/cli/version-1.zsched", "old.zsched")
    row, column = np.indices((12, 12))
    assert np.array_equal(exported("old.zsched"), (abs(row - column) < 2) | (row == 0) | (column % 5 == 0))
    programs = lines(sched("show", "old.zsched", "--json"))
    assert [(program["op"], program["gpu"], program["head_dim"], program["block"]) for program in programs] == [
        ("attention", "a100", 64, 32),
        ("attention", "h100", 128, 32),
        ("spmm-transposed", "h100", 128, 32),
    ]
