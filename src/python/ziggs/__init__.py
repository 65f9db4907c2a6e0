"""Sparse attention, SDDMM and SpMM that follow a compiled schedule."""

import importlib
from types import ModuleType

from . import distributed, nn, weights
from ._attention import attention
from ._decode import decode, select_pages, summarise_pages
from ._dynamic import DynamicMask
from ._experts import experts
from ._masks import compile
from ._native import Error, InputError
from ._schedule import PlanInfo, Schedule, load
from ._select import Audit, audit, select_blocks, topk
from ._sparse import linear, sddmm, softmax, spmm
from ._tuning import use_tuning

__all__ = [
    "Audit",
    "DynamicMask",
    "Error",
    "InputError",
    "PlanInfo",
    "Schedule",
    "attention",
    "audit",
    "compile",
    "decode",
    "distributed",
    "experts",
    "linear",
    "load",
    "nn",
    "sddmm",
    "select_blocks",
    "select_pages",
    "softmax",
    "spmm",
    "summarise_pages",
    "topk",
    "use_tuning",
    "weights",
]


def __getattr__(name: str) -> ModuleType:
    """`ziggs.transformers` is imported when it is first used, since that library is optional."""
    if name != "transformers":
        raise AttributeError(f"module 'ziggs' has no attribute {name!r}")
    return importlib.import_module(".transformers", __name__)
