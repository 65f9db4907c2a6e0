"""The least time that work can take: a model, from the rates that the best dense kernels reach on these cards."""

import torch
from cases import Case
from driver import card_name

BYTES_PER_US = {"h200": 4.3e6}  # Other cards count as an H100.
FLOP_PER_US = 680e6  # In 16 bits.


def floor_us(moved_bytes: float, flop: float = 0, flop_per_us: float = FLOP_PER_US) -> float:
    return max(flop / flop_per_us, moved_bytes / BYTES_PER_US.get(card_name(), 3e6))


def dense_bytes(case: Case) -> int:
    """Of Q and K together."""
    itemsize: int = getattr(torch, case.dtype).itemsize
    return case.batch * (case.heads + case.kv_heads) * case.tokens * case.head_dim * itemsize


def attention_floor_us(case: Case, pairs: float) -> float:
    """The exponentials slow the products of narrow heads."""
    flop_per_us = 60e6 if case.dtype == "float32" else 500e6 if case.head_dim <= 64 else FLOP_PER_US
    return floor_us(2 * dense_bytes(case), 4 * case.head_dim * pairs, flop_per_us)
