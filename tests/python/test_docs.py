"""Runs the examples of the README and the docs, each page's in turn, on small inputs under the names that they use."""

import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
import ziggs
from safetensors.torch import save_file

ROOT = Path(__file__).parents[2]
BIN = Path(os.environ.get("ZIGGS_BIN", ROOT / "build/bin")).resolve()
PAGES = {path.stem: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
# These need a GPU or Slurm. tests/cli/test_kernels.py has --kernels, which is slow.
LEFT_OUT = r"ziggs-tune --(weights|decode|dynamic|topk|select)|SLURM|--kernels"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.MULTILINE | re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).splitlines()
    return [
        line for line in lines if re.match("(build/bin/)?ziggs-(sched|tune) ", line) and not re.search(LEFT_OUT, line)
    ]


def shell(command, **options):
    result = subprocess.run(command, shell=True, capture_output=True, text=True, timeout=120, **options)
    assert result.returncode == 0, f"{command}\n{result.stderr}"


def small_model():
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "num_hidden_layers": 1}
    return transformers.LlamaModel(transformers.LlamaConfig(vocab_size=8, **sizes))


@pytest.fixture(autouse=True)
def files(seeded_in_scratch, monkeypatch):
    monkeypatch.setenv("PATH", f"{BIN}:{os.environ['PATH']}")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    for directory in "build", "patterns", "cases":
        Path(directory).mkdir()
    Path("build/bin").symlink_to(BIN)
    for name in "mask", "weight-mask", "cases/mask":
        np.save(name, np.eye(2, dtype=bool))
    Path("patterns/bigbird.json").write_text('{"pattern": "bigbird", "tokens": 128, "block": 64}')
    for name in "w", "model-1":
        save_file({"weight": torch.eye(8)}, f"{name}.safetensors")
    save_file({name: torch.randn(1, 2, 200, 16) for name in "qkv"}, "layer.safetensors")


EARLIER = {
    "batches": "ziggs-sched compile patterns/",
    "cli": "ziggs-sched compile patterns/ -o shards/0",
    "python": "ziggs-sched compile mask.npy",
}


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)])
def test_commands(page):
    for command in [EARLIER.get(page, ":"), *commands(page)]:
        shell(command)


def python_names(page):
    q, k, v = torch.randn(3, 1, 2, 128, 16)
    mask = torch.ones(2, 2, dtype=torch.bool).tril()
    names = {"torch": torch, "ziggs": ziggs, "q": q, "k": k, "v": v, "mask": mask}
    if page == "python":
        names |= {"begin": 64, "end": 100, "dense_layer": torch.nn.Linear(128, 128), "weight_mask": torch.eye(2) > 0}
        names |= dict(zip(("gate", "up", "down"), torch.randn(3, 2, 8, 8).bfloat16(), strict=True))
        names |= {"x": torch.randn(2, 8).bfloat16(), "indices": mask.int(), "routing_weights": torch.ones(2, 2)}
    elif page == "models":
        q, k, v = (torch.randn(1, heads, 16, 8) for heads in (32, 8, 8))
        names |= {"model": small_model(), "schedule": ziggs.compile(torch.eye(16) > 0), "q": q, "k": k, "v": v}
    elif page == "reordering":
        names |= {"x": torch.randn(1, 2, 8), "positions": torch.arange(2), "layers": [lambda x, *_: x]}
    elif page == "decode":
        names |= {"q": q[:, :, 0], "k": k[:, :, :64], "v": v[:, :, :64]}
        names |= {"page_table": torch.zeros(1, 1, dtype=torch.int32), "lengths": torch.tensor([50], dtype=torch.int32)}
    elif page == "selection":
        names |= {"scores": torch.randn(4, 32)}
    elif page == "weights":
        save_file(small_model().bfloat16().state_dict(), "model.safetensors")
        shell("ziggs-sched pack model.safetensors --prune -o model.zweights")
        names |= {"model": small_model().bfloat16(), "weight": torch.eye(8), "bias": torch.zeros(8)}
    return names


@pytest.fixture
def one_rank(tmp_path):
    torch.distributed.init_process_group("gloo", (tmp_path / "store").as_uri(), world_size=1, rank=0)
    yield
    torch.distributed.destroy_process_group()


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_python(page, one_rank, monkeypatch):
    if not torch.cuda.is_available():
        monkeypatch.setattr(torch.nn.Module, "cuda", torch.nn.Module.cpu)
    names = python_names(page)
    for block in blocks(page, "python"):
        first, *others = re.split("(?=^.*# or from)", block.replace("range(3000)", "range(3)"), flags=re.MULTILINE)
        exec(first, names)
        for alternative in others:
            exec(alternative, python_names(page))


def test_pattern_files():
    patterns = [json.loads(block) for page in PAGES for block in blocks(page, "json") if '"pattern"' in block]
    assert patterns and all(ziggs.compile(pattern).live_pairs > 0 for pattern in patterns)


CPP_NAMES = """
struct Any { template <class T> operator T() const; ziggs::Axes shape; ziggs::DataType dtype; };
Any q, k, v, x, y, out, workspace, stream, ranges, indices, scores, values, kept, weight, bias, memory, table, lengths,
    summaries, selection, faults, arguments, problem, w1, w2, w3, d_out, d_x, d_scores, d_w1, d_w2, d_w3;
std::byte* on_device;
int64_t tokens, most_tokens, batch, heads, query_blocks;
"""


def test_cpp_compiles():
    """A block sees the names of those before it."""
    pages = {page: blocks(page, "cpp") for page in PAGES}
    source = "".join(f'#include "{header}"\n' for header in ROOT.glob("include/ziggs/*.hpp")) + CPP_NAMES
    for page, each in pages.items():
        body = re.sub("#include.*", "", "".join("{" + block for block in each))
        source += f"void page_{page}() {{ {body} {'}' * len(each)} }}\n"
    shell(f"c++ -std=c++23 -fsyntax-only -I{ROOT}/include -xc++ -", input=source)
