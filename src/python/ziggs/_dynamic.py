"""Masks that lie on the device and may change at every call."""

import torch
from torch import Tensor

from ._arrays import as_int32
from ._native import InputError, native
from ._schedule import Schedule

_BLOCKS, _INDICES, _DOCUMENTS = range(3)
_DOCUMENT_TILE = 64


def _positions(name: str, tensor: Tensor) -> Tensor:
    if tensor.dtype not in (torch.int32, torch.int64):
        raise InputError(f"{name} is {tensor.dtype}, but it must be int32 or int64.")
    return as_int32(tensor)


class DynamicMask:
    """Takes the place of a schedule in `attention`, which then plans on the device, at every call.

    Leading axes may be left out or be 1, and there may be a head for each key/value head. A contiguous tensor of bool
    or int32 is not copied, so a CUDA graph sees what is written to it between replays.
    """

    def __init__(self, tensor: Tensor, form: int, block: int, causal: bool) -> None:
        if block <= 0:
            raise InputError(f"the block is {block}, but it must be positive.")
        self.tensor = tensor[(None,) * (4 - tensor.dim())].contiguous()
        self.code = form + 4 * bool(causal) + 8 * block

    @staticmethod
    def from_blocks(blocks: Tensor, *, block: int, causal: bool = False) -> "DynamicMask":
        """From booleans of [batch, heads, query blocks, key blocks], such as `select_blocks` gives."""
        return DynamicMask(blocks, _BLOCKS, block, causal)

    @staticmethod
    def from_indices(indices: Tensor, *, block: int, causal: bool = False) -> "DynamicMask":
        """From [batch, heads, query blocks, any]: each row's key blocks in any order, or -1 for none."""
        return DynamicMask(_positions("indices", indices), _INDICES, block, causal)

    @staticmethod
    def from_documents(offsets: Tensor, *, causal: bool = False) -> "DynamicMask":
        """From [batch, documents + 1]: where each starts, and where the last ends. Other tokens are padding."""
        return DynamicMask(_positions("offsets", offsets)[..., None, None, :], _DOCUMENTS, _DOCUMENT_TILE, causal)

    def compile(self, queries: int, keys: int, *, query_offset: int = 0) -> Schedule:
        """A schedule of the mask as it is now. It waits for the device, and names any index that is out of range."""
        return Schedule(native.from_dynamic(self.tensor.cpu(), self.code, queries, keys, query_offset))
