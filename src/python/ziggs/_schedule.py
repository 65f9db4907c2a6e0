"""A mask with the programs that were compiled or tuned for it."""

import json
import os
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypedDict

import numpy as np
import torch
from typing_extensions import Unpack

from ._native import native

Path = str | os.PathLike[str]
Operation = Literal["attention", "backward", "sddmm", "spmm", "spmm-transposed", "linear"]


class Problem(TypedDict, total=False):
    """The tensors' sizes. By default: batch 1, the mask's heads or 16, dim 64 and bfloat16."""

    batch: int
    heads: int
    kv_heads: int
    head_dim: int
    value_dim: int
    dtype: torch.dtype | str


class PlanInfo(NamedTuple):
    op: str
    device: str
    batch: int
    heads: int
    kv_heads: int
    head_dim: int
    value_dim: int
    dtype: str
    source: Literal["schedule", "table", "heuristic"]


def to_json(value: Any) -> str:
    def plain(other: Any) -> Any:
        if isinstance(other, torch.dtype):
            return str(other).removeprefix("torch.")
        return other.tolist() if hasattr(other, "tolist") else list(other)

    return json.dumps(value, default=plain)


class Schedule:
    """Comes from `compile` or `load`. It is immutable, and threads and devices may share it."""

    shape: tuple[int, int, int, int]
    """Batch, heads, queries and keys. A batch or head count of 1 broadcasts."""
    block: int
    """The side of a cell of the mask, and of a sparse operand's blocks."""
    live_pairs: int
    _blocks: int  # The most live blocks that one batch item has, over the mask's own heads.

    def __init__(self, handle: Any) -> None:
        with torch.inference_mode(False):
            self._handle: torch.Tensor = torch.from_dlpack(handle)
        batch, heads, queries, keys, self.block, self.live_pairs, self._blocks = native.sizes(self._handle)
        self._digest = tuple(self._handle.tolist())
        self.shape = batch, heads, queries, keys

    @property
    def density(self) -> float:
        batch, heads, queries, keys = self.shape
        return self.live_pairs / (batch * heads * queries * keys)

    @property
    def programs(self) -> list[dict[str, Any]]:
        """What was compiled or tuned ahead of time, as `ziggs-sched show --json` describes it."""
        return [json.loads(line) for line in native.programs(self._handle)]

    @property
    def plans(self) -> list[PlanInfo]:
        """What calls have planned, the latest first, and where each plan's orders came from."""
        plans = native.plans(self._handle)
        return [PlanInfo(op, "cpu" if device < 0 else f"cuda:{device}", *rest) for op, device, *rest in plans]

    def learn(
        self, op: Operation = "attention", *, gpu: str | None = None, seed: int = 0, **problem: Unpack[Problem]
    ) -> "Schedule":
        """This schedule with a program whose orders are learned, for `gpu` or else the current card or the H100."""
        return Schedule(native.improve(self._handle, False, op, gpu, seed, to_json(problem)))

    def tune(
        self, op: Operation = "attention", *, gpu: str | None = None, seed: int = 0, **problem: Unpack[Problem]
    ) -> "Schedule":
        """This schedule with the fastest program. Where the card is absent, the cost model ranks them."""
        return Schedule(native.improve(self._handle, True, op, gpu, seed, to_json(problem)))

    def reorder(self, *, gpu: str = "h100", **problem: Unpack[Problem]) -> tuple["Schedule", torch.Tensor]:
        """A schedule whose token i is token `order[i]` of this one, and that order, for a model to apply at its input.

        The order fills the tiles. Where the cost model expects no gain, it is the identity.
        """
        handle, order = native.reorder(self._handle, gpu, to_json(problem))
        return Schedule(handle), torch.from_numpy(np.frombuffer(order, np.int64).copy())

    def save(self, path: Path) -> None:
        """Replaces the .zsched file atomically."""
        native.save(self._handle, os.fsencode(path))

    def to_bytes(self) -> bytes:
        """The contents of a .zsched file."""
        return bytes(native.to_bytes(self._handle))

    @staticmethod
    def from_bytes(data: bytes) -> "Schedule":
        return Schedule(native.from_bytes(data))

    def to_dense(self) -> torch.Tensor:
        """The token mask, as booleans of `shape`."""
        mask = torch.zeros(self.shape, dtype=torch.bool, device="cpu")
        native.fill_mask(self._handle, mask)
        return mask

    def block_layout(self) -> tuple[torch.Tensor, torch.Tensor]:
        """BSR's row pointers and column indices, for the block rows of all the mask's items and heads in turn."""
        rows, columns = native.block_layout(self._handle)
        layout = np.frombuffer(rows, np.int64), np.frombuffer(columns, np.int32)
        return torch.from_numpy(layout[0].copy()), torch.from_numpy(layout[1].astype(np.int64))

    def select_heads(self, heads: Sequence[int]) -> "Schedule":
        """The mask of these heads, in this order."""
        return self if self.shape[1] == 1 else Schedule(native.select_heads(self._handle, list(heads)))

    def window(self, first_query: int, queries: int, first_key: int, keys: int) -> "Schedule":
        """The mask of these tokens."""
        if (first_query, first_key, queries, keys) == (0, 0, *self.shape[2:]):
            return self
        return Schedule(native.window(self._handle, first_query, queries, first_key, keys))

    def __eq__(self, other: object) -> bool:
        """Whether the masks, the blocks and the programs are equal."""
        return isinstance(other, Schedule) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def __or__(self, other: "Schedule") -> "Schedule":
        return Schedule(native.combine(self._handle, handle_of(other), True))

    def __and__(self, other: "Schedule") -> "Schedule":
        return Schedule(native.combine(self._handle, handle_of(other), False))

    def __reduce__(self) -> tuple[Any, ...]:
        return Schedule.from_bytes, (self.to_bytes(),)

    def __deepcopy__(self, memo: Any) -> "Schedule":
        return self

    def __repr__(self) -> str:
        return f"Schedule(shape={self.shape}, block={self.block}, density={self.density:.3g})"


def handle_of(schedule: Schedule) -> torch.Tensor:
    if not isinstance(schedule, Schedule):
        raise TypeError(
            f"schedule is a {type(schedule).__name__}, but it must be a Schedule. Call ziggs.compile on it."
        )
    return schedule._handle


def load(path: Path) -> Schedule:
    """Reads and checks a .zsched file."""
    return Schedule(native.load(os.fsencode(path)))
