"""Turns the mask that a Transformers model asks for into a schedule."""

import functools
import inspect
import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, cast

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary
from transformers import masking_utils

from ._masks import compile
from ._native import InputError, native
from ._schedule import Schedule, to_json

_BAND_QUERIES = 256
_compiled_tensors = WeakIdKeyDictionary()

Spans = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class ModelMask:
    """What a model passes its layers in the place of a tensor. The offsets are the first tokens' positions."""

    schedule: Schedule
    query_offset: int
    key_offset: int
    sequences: tuple[Spans, ...] = ()
    """Where each item's sequences begin and end. Empty if each item is one sequence with no padding."""
    ndim = 4

    @property
    def shape(self) -> tuple[int, ...]:
        return self.schedule.shape

    @property
    def dtype(self) -> torch.dtype:
        raise InputError("the model reads or edits its attention mask as a tensor, which Ziggs cannot honour.")


def generated(description: Any, queries: int, keys: int, query_offset: int, key_offset: int) -> Schedule:
    whole = compile(description, tokens=(queries, key_offset + keys), query_offset=query_offset)
    return whole.window(0, queries, key_offset, keys)


def _reach(function: Any) -> tuple[float, float] | None:
    """How far before and after itself a query attends, if that is all there is to the function."""
    unbounded = float("inf")
    code = getattr(function, "__code__", None)
    if function is masking_utils.causal_mask_function:
        return unbounded, 0
    if function is masking_utils.bidirectional_mask_function:
        return unbounded, unbounded
    if code is masking_utils.sliding_window_overlay(1).__code__:
        return inspect.getclosurevars(function).nonlocals["sliding_window"] - 1, unbounded
    if code is masking_utils.sliding_window_bidirectional_overlay(1).__code__:
        return (inspect.getclosurevars(function).nonlocals["sliding_window"],) * 2
    if code is masking_utils.and_masks().__code__:
        parts = [_reach(part) for part in inspect.getclosurevars(function).nonlocals["mask_functions"]]
        known = [part for part in parts if part is not None]
        if parts and len(known) == len(parts):
            return min(before for before, _ in known), min(after for _, after in known)
    return None


def _spans(lengths: Iterable[int]) -> Spans:
    return tuple(itertools.pairwise([0, *itertools.accumulate(lengths)]))


def _packed_sequences(function: Any) -> tuple[Spans, ...]:
    code = getattr(function, "__code__", None)
    if code is masking_utils.packed_sequence_mask_function(torch.empty(0)).__code__:
        numbers = inspect.getclosurevars(function).nonlocals["packed_sequence_mask"].cpu()
        return tuple(_spans(item.unique_consecutive(return_counts=True)[1].tolist()) for item in numbers)
    if code in (masking_utils.and_masks().__code__, masking_utils.or_masks().__code__):
        return max(map(_packed_sequences, inspect.getclosurevars(function).nonlocals["mask_functions"]), default=())
    return ()


def _unpadded(real: Tensor) -> Spans:
    positions = real.nonzero()
    return ((int(positions[0]), int(positions[-1]) + 1),) if len(positions) else ()


@functools.lru_cache(maxsize=16)
def _band(before: float, after: float, queries: int, keys: int, query_offset: int, key_offset: int) -> Schedule:
    if before < 0:  # Some models make a mask for a window of 0 that no layer has.
        return compile([[False]], tokens=(queries, keys), block=1)
    most = max(query_offset + queries, key_offset + keys)
    description = {"pattern": "sliding_window", "left": min(before, most), "right": min(after, most)}
    return generated(description, queries, keys, query_offset, key_offset)


def _evaluated(batch: int, queries: int, keys: int, query_offset: int, **arguments: Any) -> Schedule:
    """Evaluates the model's function on every pair, a band of queries at a time."""

    def band(item: int, first: int) -> Tensor:
        function = arguments["mask_function"]
        own = {**arguments, "mask_function": lambda b, h, q, k: function(b + item, h, q, k)}
        count = min(_BAND_QUERIES, queries - first)
        live = masking_utils.sdpa_mask(1, count, keys, query_offset + first, allow_is_causal_skip=False, **own)
        assert live is not None
        return torch.nn.functional.pad(live.to("cpu", torch.bool), (0, 0, 0, _BAND_QUERIES - count)).contiguous()

    firsts = range(0, queries, _BAND_QUERIES)
    bands = (band(item, first) for item in range(batch) for first in firsts)
    kinds = torch.ones(batch, 1, len(firsts), 1, dtype=torch.uint8, device="cpu")
    sizes = to_json({"tokens": (queries, keys), "block": 1})
    return Schedule(native.from_tiles(kinds, _BAND_QUERIES, keys, lambda: next(bands), sizes))


@torch.compiler.disable
def model_mask(
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: int = 0,
    kv_offset: int = 0,
    mask_function: Any = masking_utils.causal_mask_function,
    attention_mask: Any = None,
    use_vmap: bool = False,
    device: Any = "cpu",
    **_: Any,
) -> ModelMask:
    if isinstance(attention_mask, ModelMask):
        return attention_mask
    q_offset, kv_offset = int(q_offset), int(kv_offset)
    if reach := _reach(mask_function):
        schedule = _band(*reach, q_length, kv_length, q_offset, kv_offset)
    else:
        arguments = {"kv_offset": kv_offset, "mask_function": mask_function, "use_vmap": use_vmap, "device": device}
        schedule = _evaluated(batch_size, q_length, kv_length, q_offset, **arguments)
    sequences = _packed_sequences(mask_function)
    if (padding := masking_utils.prepare_padding_mask(attention_mask, kv_length, kv_offset)) is not None:
        real = padding[:, : kv_offset + kv_length].to("cpu", torch.bool)
        if not real.all():
            schedule &= compile(real[:, None, None, kv_offset:], block=1, tokens=(q_length, kv_length))
            sequences = sequences or tuple(map(_unpadded, real))
    return ModelMask(schedule, q_offset, kv_offset, sequences)


def _compiled_once(layer: object, mask: Tensor, queries: int, keys: int) -> Schedule:
    """The layers of one pass share the schedule.

    A tensor's version misses edits in inference mode or through NumPy, so a layer that comes again starts a new pass.
    """
    state = queries, keys, None if mask.is_inference() else mask._version
    known_state, layers, schedule = _compiled_tensors.get(mask, (None, set(), None))
    if known_state != state or id(layer) in layers:
        values: Any = "additive" if mask.is_floating_point() else "keep"
        layers, schedule = set(), compile(mask, block=1, tokens=(queries, keys), values=values)
        _compiled_tensors[mask] = state, layers, schedule
    layers.add(id(layer))
    return cast(Schedule, schedule)


def mask_of_layer(layer: object, mask: Any, queries: int, keys: int, causal: bool) -> ModelMask:
    """A model may also give a layer no mask, or its user's tensor. Queries are then the last of the keys."""
    if isinstance(mask, ModelMask):
        return mask
    if mask is None:
        schedule = _band(float("inf"), 0 if causal else float("inf"), queries, keys, keys - queries, 0)
    elif isinstance(mask, Tensor) and mask.dim() == 4:
        schedule = _compiled_once(layer, mask, queries, keys)
    else:
        raise InputError(f"the model's attention mask is a {type(mask).__name__} that is not 4-dimensional.")
    return ModelMask(schedule, keys - queries, 0)


@functools.lru_cache(maxsize=4)
def within_sequences(mask: ModelMask, lengths: tuple[int, ...]) -> ModelMask:
    """Keeps apart sequences that were packed for FlashAttention, which a model with a cache leaves out of its mask."""
    documents = compile({"pattern": "documents", "lengths": lengths, "tokens": sum(lengths)})
    return replace(mask, schedule=mask.schedule & documents, sequences=(_spans(lengths),))
