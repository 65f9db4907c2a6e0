"""Times row-wise top-k beside torch.topk, and FlashInfer's where that is installed, on normal random scores.

Bandwidth counts the scores once, and the values and 32-bit indices that come out.
"""

import importlib
import importlib.util
from collections.abc import Callable
from functools import partial
from statistics import geometric_mean

import torch
import ziggs
from driver import Result, make_parser, print_table, save, start_run
from timing import in_turns

SHAPES = (  # rows, columns, k
    (65_536, 128, 8),
    (65_536, 256, 32),
    (1_048_576, 256, 32),
    (65_536, 768, 128),
    (6_144, 512, 64),
    (4_096, 4_096, 256),
    (4_096, 32_768, 2048),
    (64, 131_072, 2048),
    (64, 151_936, 50),
    (1, 151_936, 50),
)
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}


def measure(rows: int, columns: int, k: int, dtype: str, sort: bool, rounds: int) -> Result:
    scores = torch.randn(rows, columns, device="cuda", dtype=DTYPES[dtype])
    ours = partial(ziggs.topk, scores, k, sorted=sort, index_dtype=torch.int32)
    values, indices = ours()
    assert torch.equal(values.sort(descending=True).values, torch.topk(scores, k).values)
    assert torch.equal(scores.gather(1, indices.long()), values)

    contestants: dict[str, Callable[[], object]] = {"ziggs": ours, "torch": partial(torch.topk, scores, k, sorted=sort)}
    if importlib.util.find_spec("flashinfer"):
        contestants["flashinfer"] = partial(importlib.import_module("flashinfer").top_k, scores, k, sorted=sort)
    times = in_turns(contestants, rounds)
    return {
        "Rows x columns": f"{rows:,} x {columns:,}",
        "k": k,
        "dtype": dtype,
        **{f"{name} us": time for name, time in times.items()},
        "Over torch": times["torch"] / times["ziggs"],
        "TB/s": (scores.nbytes + values.nbytes + indices.nbytes) / times["ziggs"] / 1e6,
    }


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--sorted", action="store_true", help="put the results best first")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = start_run(parser)
    rows = [measure(*shape, dtype, arguments.sorted, arguments.rounds) for shape in SHAPES for dtype in DTYPES]
    print_table(rows)
    ratios = [row["Over torch"] for row in rows]
    print(f"\nOver torch.topk: {geometric_mean(ratios):.1f} as a geometric mean, and {min(ratios):.1f} at least")
    save(arguments, {"shapes": rows})


if __name__ == "__main__":
    main()
