"""Times row-wise top-k beside torch.topk, and FlashInfer's where that is installed, on normal random scores.

Bandwidth counts the scores once, and the values and 32-bit indices that come out. FlashInfer gets the fastest of its
ways for each shape, and is set against Ziggs with indices as wide as that way's. A second table has the time and the
recall of a search that stops early.
"""

import importlib
import importlib.util
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import geometric_mean
from unittest.mock import patch

import torch
import ziggs
from driver import Result, make_parser, print_table, save, start_run
from timing import in_turns, microseconds
from torch import Tensor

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
MOST_APPROXIMATE_COLUMNS = 16_384

Way = Callable[[], tuple[Tensor, Tensor]]


def is_right(way: Way, scores: Tensor, best: Tensor) -> bool:
    values, indices = way()
    return torch.equal(values.sort(descending=True).values, best) and torch.equal(
        scores.gather(1, indices.long()), values
    )


def flashinfer_ways(scores: Tensor, k: int, sort: bool) -> Iterator[tuple[str, Way]]:
    """Its own choice is always one of these."""
    peer = importlib.import_module("flashinfer.topk")
    states = torch.zeros(2**20, dtype=torch.uint8, device=scores.device)

    def narrow() -> tuple[Tensor, Tensor]:
        """What `top_k` runs, without the launch in which it widens the indices."""
        values = scores.new_empty(len(scores), k)
        return values, peer.get_topk_module().radix_topk(scores, k, sort, False, 0, states, values)

    def using(algorithm: str, way: Way) -> tuple[Tensor, Tensor]:
        with patch.dict(os.environ, FLASHINFER_TOPK_ALGO=algorithm):
            return way()

    public = partial(peer.top_k, scores, k, sorted=sort)
    yield "default" if sort else "cub", partial(using, "cub", public)
    for algorithm in "filtered", "multi_cta":
        yield algorithm, partial(using, algorithm, narrow)


def fastest_flashinfer(scores: Tensor, k: int, sort: bool, best: Tensor) -> tuple[str, Way]:
    timed = []
    for name, way in flashinfer_ways(scores, k, sort):
        try:
            if not is_right(way, scores, best):
                raise RuntimeError("its results are wrong")
            timed.append((microseconds(way), name, way))
        except RuntimeError as error:
            print(f"FlashInfer's {name} is left out at {list(scores.shape)}: {str(error).splitlines()[-1]}")
    return min(timed)[1:]


def measure(scores: Tensor, k: int, sort: bool, rounds: int) -> Result:
    ours = partial(ziggs.topk, scores, k, sorted=sort, index_dtype=torch.int32)
    best = torch.topk(scores, k).values
    assert is_right(ours, scores, best)

    contestants: dict[str, Way] = {"Ziggs": ours, "torch": partial(torch.topk, scores, k, sorted=sort)}
    if has_peer := importlib.util.find_spec("flashinfer"):
        name, contestants["FlashInfer"] = fastest_flashinfer(scores, k, sort, best)
        if contestants["FlashInfer"]()[1].dtype == torch.int64:
            contestants["Ziggs int64"] = partial(ours, index_dtype=torch.int64)
    times = in_turns(contestants, rounds)
    result: Result = {
        "Ziggs us": times["Ziggs"],
        "TB/s": (scores.nbytes + best.nbytes + 4 * best.numel()) / times["Ziggs"] / 1e6,
        "torch us": times["torch"],
        "Over torch": times["torch"] / times["Ziggs"],
    }
    if has_peer:
        ratio = times["FlashInfer"] / times.get("Ziggs int64", times["Ziggs"])
        result |= {"FlashInfer us": times["FlashInfer"], "Its way": name, "Over FlashInfer": ratio}
    return result


def measure_early_stops(scores: Tensor, k: int, sort: bool, rounds: int, stops: Sequence[int]) -> Result:
    """Recall is the share of the results that could be exact ones, so a tie for the last place counts."""
    exact = partial(ziggs.topk, scores, k, sorted=sort, index_dtype=torch.int32)
    ways = {"Exact": exact} | {f"{steps} steps": partial(exact, steps=steps) for steps in stops}
    times = in_turns(ways, rounds)
    best = exact().values
    last = best.amin(1, keepdim=True)
    ties = (best == last).sum(1)
    result: Result = {"Exact us": times.pop("Exact")}
    for name, time in times.items():
        values = ways[name]().values
        hits = (values > last).sum(1) + torch.minimum((values == last).sum(1), ties)
        result |= {f"{name} us": time, f"{name} recall %": 100 * hits.sum().item() / best.numel()}
    return result


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--sorted", action="store_true", help="put the results best first")
    parser.add_argument("--steps", type=int, nargs="*", default=[2, 4], help="where to stop early")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = start_run(parser)
    exact, early = [], []
    for rows, columns, k in SHAPES:
        for name, dtype in DTYPES.items():
            case: Result = {"Rows x columns": f"{rows:,} x {columns:,}", "k": k, "dtype": name}
            given = torch.randn(rows, columns, device="cuda", dtype=dtype), k, arguments.sorted, arguments.rounds
            exact.append(case | measure(*given))
            if arguments.steps and columns <= MOST_APPROXIMATE_COLUMNS:
                early.append(case | measure_early_stops(*given, arguments.steps))
    print_table(exact)
    print()
    for heading in "Over torch", "Over FlashInfer":
        if ratios := [row[heading] for row in exact if heading in row]:
            print(f"{heading}: {geometric_mean(ratios):.2f} as a geometric mean, and {min(ratios):.2f} at least")
    if early:
        print_table(early)
    save(arguments, {"shapes": exact, "early stops": early})


if __name__ == "__main__":
    main()
