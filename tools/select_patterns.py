"""Selects the masks in patterns/smollm2/ from a pretrained model's attention, and prints their audits as a table.

It needs the ziggs package, Transformers and this repository's history, and downloads the model.
"""

import argparse
import json
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import torch
import ziggs
from transformers import AttentionInterface, AutoModel, AutoTokenizer
from transformers.integrations.sdpa_attention import sdpa_attention_forward

ROOT = Path(__file__).resolve().parents[1]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LICENCE = "Apache-2.0"
TOKENS = 4096
# The pages as one commit had them, so that editing the manual does not change the masks.
TEXT_COMMIT = "409a2daaa411386bc8d052e19874674afaa9d6ba"
TEXTS = [f"{TEXT_COMMIT}:docs/{page}.md" for page in ("patterns", "masks", "scheduling")]
PROMPT: dict[str, Any] = {"causal": True, "look_ahead": True}
MASKS: dict[str, tuple[int, dict[str, Any]]] = {
    "layer2-mass-b64": (2, {"block": 64, "mass": 0.9}),
    "layer15-mean-b32": (15, {"block": 32, "top_k": 16}),
    "layer15-min-max-b32": (15, {"block": 32, "top_k": 16, "score": "min_max"}),
    "layer27-shared-b16": (27, {"block": 16, "top_k": 32, "local_blocks": 4, "share_heads": True, "shortlist": 48}),
}
# These are only audited.
COMPARISONS: dict[str, tuple[int, dict[str, Any]]] = {
    "Layer 15, forced blocks alone": (15, {"block": 32, "top_k": 16, "local_blocks": 15}),
    "`layer15-mean-b32` without `look_ahead`": (15, {"block": 32, "top_k": 16, "look_ahead": False}),
    "Layer 15, a mass of 0.9 by `mean`": (15, {"block": 32, "mass": 0.9}),
    "Layer 15, a mass of 0.9 by `min_max`": (15, {"block": 32, "mass": 0.9, "score": "min_max"}),
}


def attention_inputs() -> dict[int, list[torch.Tensor]]:
    """Each layer's q, k and v, after the rotary embedding, in a run with dense attention."""
    layers = {}

    def record(module: Any, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, *arguments: Any, **options: Any) -> Any:
        layers[module.layer_idx] = [q, k, v]
        return sdpa_attention_forward(module, q, k, v, *arguments, **options)

    AttentionInterface.register("record", record)
    text = subprocess.check_output(["git", "show", *TEXTS], cwd=ROOT, encoding="utf-8")
    tokens = AutoTokenizer.from_pretrained(MODEL)(text, return_tensors="pt").input_ids[:, :TOKENS]
    with torch.no_grad():
        AutoModel.from_pretrained(MODEL, attn_implementation="record", dtype=torch.float32)(tokens, use_cache=False)
    return layers


def table_row(name: str, audit: ziggs.Audit) -> str:
    shares = audit.kept_blocks / audit.visible_blocks, audit.mean_mass, audit.mass.quantile(0.01), audit.worst_mass
    cells = [name, *(f"{share:.1%}" for share in shares), f"{audit.relative_error:.3f}", f"{audit.max_error:.2f}"]
    cells += [f"{stability.same_rows:.1%}, {stability.overlap:.1%}" for stability in (audit.bf16, audit.int8)]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=ROOT / "patterns/smollm2")
    output = parser.parse_args().output
    output.mkdir(parents=True, exist_ok=True)

    layers = attention_inputs()
    print("| Mask | Blocks kept | Mean mass | 1st percentile | Worst | Relative error | Max error | bf16 | int8 |")
    print("|---|" + "--:|" * 8)
    for name, (layer, options) in MASKS.items():
        q, k, v = layers[layer]
        np.savez_compressed(output / f"{name}.npz", mask=ziggs.select_blocks(q, k, **PROMPT | options)[0].numpy())
        settings = ", ".join(f"{key}={value}" for key, value in options.items())
        defaults = {
            "description": f"Selected from layer {layer} of {MODEL} ({LICENCE}) with {settings}",
            "tokens": q.size(2),
            "block": options["block"],
            "causal": True,
            "kv_heads": k.size(1),
            "head_dim": q.size(3),
        }
        (output / f"{name}.json").write_text(json.dumps(defaults, indent=2) + "\n")
        print(table_row(f"`{name}`", ziggs.audit(q, k, v, **PROMPT | options)))
    for label, (layer, options) in COMPARISONS.items():
        print(table_row(label, ziggs.audit(*layers[layer], **PROMPT | options)))


if __name__ == "__main__":
    main()
