"""Times 6:8 packed weights on Qwen2.5-7B's layer shapes, beside cuSPARSELt and dense cuBLASLt.

Every contestant starts from 16-bit tokens and quantises them if its type needs that. cuSPARSELt multiplies the same
2:4 weights by what Ziggs's own kernel lifts, and gets the best of its own search and its first four algorithms.
cuBLASLt multiplies the pruned weights as a dense matrix, in the best of the ways that it suggests. Only Ziggs applies
the scales. Ziggs is not tuned, unless --tuning names a file from `ziggs-tune --weights`.

It needs the package on PYTHONPATH.
"""

import argparse
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from ctypes import byref, c_int64, c_size_t, c_void_p
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import torch
from driver import Result, make_parser, print_table, save, start_run
from library import Library
from timing import fastest, in_brief_turns
from torch import Tensor
from torch.nn.functional import linear, rms_norm, scaled_dot_product_attention, silu
from ziggs.weights import PackedLinear, PackedWeights, pack, use_tuning

Work = Callable[[], Any]

MODEL_DIM, HIDDEN_DIM, HEAD_DIM, HEADS, KV_HEADS = 3584, 18944, 128, 28, 4
SHAPES = {  # outputs, inputs
    "qkv": ((HEADS + 2 * KV_HEADS) * HEAD_DIM, MODEL_DIM),
    "o": (MODEL_DIM, MODEL_DIM),
    "gate-up": (2 * HIDDEN_DIM, MODEL_DIM),
    "down": (MODEL_DIM, HIDDEN_DIM),
}
TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "int8": torch.int8, "fp8": torch.float8_e4m3fn}
TOKENS = (16, 64, 512, 8192)
# Packing takes longer than all the timing, so a matrix repeats so many random rows.
DISTINCT_ROWS = 128
STACK_LAYERS = 4
SEQUENCE = 2048
ROUNDS = 4


def address(tensor: Tensor) -> c_void_p:
    return c_void_p(tensor.data_ptr())


def stream() -> c_void_p:
    return c_void_p(torch.cuda.current_stream().cuda_stream)


def input_type(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype.itemsize == 2 else torch.bfloat16


class Matrix:
    """Random 6:8 weights in each contestant's form."""

    def __init__(self, shape: tuple[int, int], dtype: torch.dtype, tuning: Path | None) -> None:
        rows, columns = shape
        self.copies = rows // DISTINCT_ROWS
        self.distinct = pack(torch.randn(DISTINCT_ROWS, columns) / columns**0.5, prune=True, dtype=dtype)
        layout, *arrays = self.distinct.buffers()
        self.layout = [rows, *layout.tolist()[1:]]
        self.layer = PackedLinear(PackedWeights([torch.tensor(self.layout), *(x.repeat(self.copies) for x in arrays)]))
        self.layer.cuda()
        if tuning:
            use_tuning(self.layer, tuning)
        self.dense = self.repeated(self.distinct.unpack())

    def repeated(self, rows: Tensor) -> Tensor:
        return rows.cuda().view(torch.uint8).repeat(self.copies, 1).view(rows.dtype)

    def as_two_of_four(self) -> Tensor:
        """With the windows in the order of the lift: the first and last of each group, and then the middle ones."""
        bits = torch.int8 if self.dense.itemsize == 1 else torch.int16
        values = self.distinct.get_buffer("values").view(bits).view(DISTINCT_ROWS, -1, 3, 2)
        positions = self.distinct.get_buffer("positions")[:, None] >> torch.arange(0, 8, 2) & 3
        windows = values.new_zeros(*values.shape[:3], 4).scatter_(3, positions.view(values.shape), values)
        return self.repeated(torch.cat([windows[:, :, ::2].flatten(1), windows[:, :, 1].flatten(1)], 1)).view(
            self.dense.dtype
        )


@contextmanager
def dense_ways(library: Library, matrix: Matrix, x: Tensor) -> Iterator[list[Work]]:
    layer, count = c_void_p(), c_size_t()
    library.call("ziggs_plan_dense", (c_int64 * 5)(*matrix.layout, len(x)), byref(layer), byref(count))
    out = torch.empty(len(x), len(matrix.dense), device="cuda")

    def run(way: int) -> None:
        library.call("ziggs_run_dense", layer, c_size_t(way), *map(address, (matrix.dense, x, out)), stream())

    yield [partial(run, way) for way in range(count.value)]
    library.call("ziggs_free_dense", layer)


def sparse_ways(library: Library, matrix: Matrix, compressed: Tensor, x: Tensor) -> tuple[list[Work], Tensor]:
    """And where they leave the tokens' scales."""
    lifted = torch.empty(len(x), x.size(1) * 3 // 2, dtype=matrix.dense.dtype, device="cuda")
    scales = torch.ones(len(x), 1, device="cuda")
    operands = compressed, lifted.mT, None, None, x.dtype if lifted.itemsize == 1 else None, True

    def run(*algorithm: int) -> Tensor:
        library.call("ziggs_lift", (c_int64 * 5)(*matrix.layout, len(x)), *map(address, (x, lifted, scales)), stream())
        return torch._cslt_sparse_mm(*operands, *algorithm)

    run()
    twins = [x.view(torch.bfloat16) if x.dtype == torch.float16 else x for x in (compressed, lifted.mT)]
    *searched, count = torch._C._cusparselt.mm_search(*twins, *operands[2:])  # type: ignore[attr-defined]
    return [partial(run, *searched), *(partial(run, algorithm) for algorithm in range(min(count, 4)))], scales


def require_close(name: str, result: Tensor, expected: Tensor) -> None:
    if not (error := float((result.float() - expected).norm() / expected.norm())) < 0.05:
        raise SystemExit(f"{name} is off by {error:.1e}")


def measure_layer(library: Library, matrix: Matrix, compressed: Tensor, tokens: int) -> Result:
    x = torch.randn(tokens, matrix.layer.in_features, device="cuda", dtype=input_type(matrix.dense.dtype))
    ways, token_scales = sparse_ways(library, matrix, compressed, x)
    contestants: dict[str, Work] = {"Ziggs": partial(matrix.layer, x), "cuSPARSELt": fastest(ways)}
    row_scales = 1 if (scales := matrix.distinct.scales) is None else scales.cuda().mT
    expected = linear(x.float(), matrix.dense[:DISTINCT_ROWS].float()) * row_scales
    require_close("Ziggs", matrix.layer(x)[:, -DISTINCT_ROWS:], expected)
    require_close("cuSPARSELt", contestants["cuSPARSELt"]()[:, -DISTINCT_ROWS:] * token_scales * row_scales, expected)
    with dense_ways(library, matrix, x) as ways:
        times = in_brief_turns(contestants | {"cuBLASLt": fastest(ways)}, ROUNDS, runs=2)
    return times | {f"Over {peer}": times[peer] / times["Ziggs"] for peer in ("cuSPARSELt", "cuBLASLt")}


def run_stack(layers: Mapping[str, Callable[[Tensor], Tensor]], x: Tensor) -> Tensor:
    """Causal attention within each sequence, with no rotary embedding and no cache."""
    for _ in range(STACK_LAYERS):
        heads = layers["qkv"](rms_norm(x, [MODEL_DIM])).unflatten(2, (-1, HEAD_DIM)).transpose(1, 2)
        q, k, v = heads.split([HEADS, KV_HEADS, KV_HEADS], 1)
        x = x + layers["o"](
            scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True).transpose(1, 2).flatten(2)
        )
        gate, up = layers["gate-up"](rms_norm(x, [MODEL_DIM])).chunk(2, 2)
        x = x + layers["down"](silu(gate) * up)
    return x


def measure_stack(matrices: Mapping[str, Mapping[str, Matrix]], tokens: int) -> Result:
    """The layers share their weights, which are several times the L2."""
    x = torch.randn(tokens, MODEL_DIM, device="cuda", dtype=torch.bfloat16).unflatten(0, (-1, min(tokens, SEQUENCE)))
    stacks: dict[str, Any] = {
        "Dense bf16": {name: partial(linear, weight=own.dense) for name, own in matrices["bf16"].items()}
    }
    for dtype in (each for each in matrices if each != "fp16"):
        stacks[f"6:8 {dtype}"] = {name: own.layer for name, own in matrices[dtype].items()}
    times = in_brief_turns({name: partial(run_stack, layers, x) for name, layers in stacks.items()}, ROUNDS, runs=1)
    return {"Tokens": tokens} | {name: round(time) for name, time in times.items()}


def mean_ratios(rows: list[Result], dtype: str, peer: str) -> Result:
    chosen = [row for row in rows if dtype in (row["Type"], "all")]
    means: Result = {"Type": dtype, "Over": peer}
    for tokens in dict.fromkeys(row["Tokens"] for row in rows):
        means[str(tokens)] = geometric_mean(row[f"Over {peer}"] for row in chosen if row["Tokens"] == tokens)
    return means | {"All": geometric_mean(row[f"Over {peer}"] for row in chosen)}


def measure(arguments: argparse.Namespace) -> None:
    library = Library(arguments.build)
    matrices = {
        dtype: {name: Matrix(shape, TYPES[dtype], arguments.tuning) for name, shape in SHAPES.items()}
        for dtype in arguments.types
    }
    results: dict[str, list[Result]] = {}
    if "stack" in arguments.parts and "bf16" in matrices:
        results["stack"] = [measure_stack(matrices, tokens) for tokens in arguments.tokens]
        print_table(results["stack"])
    if "layers" in arguments.parts:
        rows = results["layers"] = []
        for dtype, name in ((dtype, name) for dtype in matrices for name in SHAPES):
            compressed = torch._cslt_compress(matrices[dtype][name].as_two_of_four())
            for tokens in arguments.tokens:
                times = measure_layer(library, matrices[dtype][name], compressed, tokens)
                rows.append({"Type": dtype, "Layer": name, "Tokens": tokens} | times)
                print(*(f"{cell:.2f}" if isinstance(cell, float) else cell for cell in rows[-1].values()), flush=True)
        results["means"] = [
            mean_ratios(rows, dtype, peer) for peer in ("cuSPARSELt", "cuBLASLt") for dtype in (*matrices, "all")
        ]
    save(arguments, results)
    for table in ("layers", "means") if "layers" in results else ():
        print_table(results[table])


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--types", nargs="+", choices=TYPES, default=list(TYPES), help="the stack needs bf16")
    parser.add_argument("--tokens", nargs="+", type=int, choices=TOKENS, default=TOKENS)
    parser.add_argument("--parts", nargs="+", choices=("layers", "stack"), default=("layers", "stack"))
    parser.add_argument("--tuning", type=Path)
    arguments = start_run(parser)
    with torch.cuda.stream(torch.cuda.Stream()), torch.no_grad():
        measure(arguments)


if __name__ == "__main__":
    main()
