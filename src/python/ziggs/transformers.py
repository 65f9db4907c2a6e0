"""Ziggs as an attention implementation of Hugging Face Transformers."""

import functools
import inspect
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel

from ._attention import attention
from ._masks import compile
from ._model_masks import ModelMask, generated, mask_of_layer, model_mask, within_sequences
from ._native import InputError, native
from ._schedule import Schedule, handle_of, to_json

NAME = "ziggs"
Model = TypeVar("Model", bound=PreTrainedModel)

# Tensors that models hand on to every attention function, and that add nothing to the mask.
_PASSING = {"position_ids", "cache_position", "cu_seq_lens_k", "max_length_q", "max_length_k"}
_PASSING |= {"seq_idx", "num_items_in_batch", "labels", "shift_labels", "token_type_ids", "logits_to_keep"}


@dataclass(frozen=True)
class _Pattern:
    source: Schedule | str  # A description, as JSON, is generated for each length.
    crop: bool


def enable(model: Model, pattern: Any = None, *, crop: bool = False) -> Model:
    """Makes the model attend where both its own mask and the pattern allow.

    `pattern` is a Schedule or what `ziggs.compile` takes, or None for the model's own mask, or a list with one of
    those for each attention layer. A description with no "tokens" fits every length. With `crop`, a model that is not
    causal may use the top-left corner of a larger mask. A pattern starts anew at the first token of each padded or
    packed sequence, unless it has a mask for each batch item.
    """
    name, layers = type(model).__name__, [module for module in model.modules() if _calls_attention_function(module)]
    if not layers:
        raise InputError(f"{name} cannot be hooked: it computes attention itself, not through AttentionInterface.")
    if any(getattr(model.config, flag, False) for flag in ("is_encoder_decoder", "add_cross_attention")):
        raise InputError(f"{name} cannot be hooked: it has cross-attention, which no pattern describes.")
    if len({id(getattr(layer, "config", model.config)) for layer in layers}) > 1:
        raise InputError(f"{name} cannot be hooked as a whole, since it has several towers. Pass one of them.")
    patterns = list(pattern) if isinstance(pattern, list | tuple) else [pattern] * len(layers)
    if len(patterns) != len(layers):
        raise InputError(f"there are {len(patterns)} patterns, but {name} has {len(layers)} attention layers.")
    read = {id(each): each for each in patterns}
    read = {key: None if each is None else _Pattern(_source(each), crop) for key, each in read.items()}

    model.set_attn_implementation(NAME)
    if any(getattr(layer, "config", model.config)._attn_implementation != NAME for layer in layers):
        raise InputError(f"{name} cannot be hooked: it does not let its attention implementation be set.")
    for layer, each in zip(layers, patterns, strict=True):
        layer.ziggs_pattern = read[id(each)]
    return model


def _calls_attention_function(module: torch.nn.Module) -> bool:
    code = getattr(inspect.unwrap(type(module).forward), "__code__", None)
    return code is not None and "ALL_ATTENTION_FUNCTIONS" in code.co_names


def _source(pattern: Any) -> Schedule | str:
    if isinstance(pattern, Schedule):
        return pattern
    return to_json(dict(pattern)) if isinstance(pattern, Mapping) and "tokens" not in pattern else compile(pattern)


@functools.lru_cache(maxsize=256)
def _recent(pattern: _Pattern) -> Callable[[ModelMask, int, bool], Schedule]:
    """Keeps a pattern's last few schedules, and so their plans. Each padded batch may bring a new one."""
    return functools.lru_cache(maxsize=4)(functools.partial(_schedule, pattern))


def _window(pattern: _Pattern, heads: int, first_query: int, queries: int, first_key: int, keys: int) -> Schedule:
    """Of a sequence that ends with those keys."""
    if isinstance(pattern.source, str):
        return generated({"heads": heads, **json.loads(pattern.source)}, queries, keys, first_query, first_key)
    *_, most_queries, most_keys = pattern.source.shape
    if first_query + queries > most_queries or first_key + keys > most_keys:
        raise InputError(f"the input has {first_key + keys} tokens, but the pattern is for {most_keys}.")
    return pattern.source.window(first_query, queries, first_key, keys)


def _schedule(pattern: _Pattern, own: ModelMask, heads: int, causal: bool) -> Schedule:
    queries, keys = own.schedule.shape[2:]
    tokens = own.key_offset + keys
    items, _, _, most_keys = (1, 1, tokens, tokens) if isinstance(pattern.source, str) else pattern.source.shape
    if tokens < most_keys and not causal and not pattern.crop:
        advice = "Pass crop=True for its top-left corner."
        raise InputError(f"the input has {tokens} tokens, but the pattern is for {most_keys}. {advice}")
    window = functools.cache(functools.partial(_window, pattern, heads))
    if items > 1 or not own.sequences:
        return window(own.query_offset, queries, own.key_offset, keys) & own.schedule
    parts = []
    for item, spans in enumerate(own.sequences):
        for begin, end in spans:
            query, key = max(begin, own.query_offset), max(begin, own.key_offset)
            rows, columns = min(end, own.query_offset + queries) - query, min(end, tokens) - key
            if rows > 0 and columns > 0:
                part = handle_of(window(query - begin, rows, key - begin, columns))
                parts.append((part, item, query - own.query_offset, key - own.key_offset))
    return Schedule(native.place_masks(len(own.sequences), queries, keys, parts)) & own.schedule


@torch.compiler.disable
def _schedule_of_call(
    module: Any, mask: Any, query: Tensor, key: Tensor, causal: bool | None, ends: Tensor | None
) -> Schedule:
    causal = getattr(module, "is_causal", True) if causal is None else causal
    own = mask_of_layer(module, mask, query.size(2), key.size(2), causal)
    if ends is not None:
        own = within_sequences(own, tuple(ends.diff().tolist()))
    pattern = getattr(module, "ziggs_pattern", None)
    return own.schedule if pattern is None else _recent(pattern)(own, query.size(1), causal)


def _attend(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Any,
    dropout: float = 0.0,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    is_causal: bool | None = None,
    cu_seq_lens_q: Tensor | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    for name, other in others.items():
        unknown = isinstance(other, Tensor) and name not in _PASSING
        if unknown or (name in ("output_attentions", "cache") and other not in (None, False)):
            raise InputError(f"{type(module).__name__} gives its attention {name}, which Ziggs cannot honour.")
    schedule = _schedule_of_call(module, attention_mask, query, key, is_causal, cu_seq_lens_q)
    out = attention(query, key, value, schedule, scale=scaling, soft_cap=softcap, sink_logits=s_aux, dropout=dropout)
    return out.transpose(1, 2).contiguous(), None


AttentionInterface.register(NAME, _attend)
AttentionMaskInterface.register(NAME, model_mask)
