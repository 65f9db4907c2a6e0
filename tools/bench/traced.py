"""Turns a case's rule into a `mask_mod` for FlashAttention-4, which traces it in the CuTe DSL."""

import operator
from collections.abc import Callable
from typing import Any

from cases import Case

ARITHMETIC = ("add", "sub", "mul", "floordiv", "mod", "and", "or", "xor", "lshift", "rshift")
COMPARISONS = ("lt", "le", "eq", "ne", "ge", "gt")


class Traced:
    """A number or a table of the DSL, with the operators of an array."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __getitem__(self, index: Any) -> "Traced":
        import cutlass

        entry = self.value[tuple(map(plain, index if isinstance(index, tuple) else (index,)))]
        return Traced(entry != 0 if self.value.element_type is cutlass.Int8 else entry)

    def __neg__(self) -> "Traced":
        return Traced(-self.value)

    def __invert__(self) -> "Traced":
        return Traced(self.value == 0)

    def __abs__(self) -> "Traced":
        return self.clip(-self, None)

    def clip(self, low: Any, high: Any) -> "Traced":
        import cutlass

        value = self.value if low is None else cutlass.max(self.value, plain(low))
        return Traced(value if high is None else cutlass.min(value, plain(high)))


def plain(x: Any) -> Any:
    return x.value if isinstance(x, Traced) else x


def forwarded(name: str, reflected: bool) -> Callable[[Traced, Any], Traced]:
    function = getattr(operator, f"__{name}__")
    return lambda x, y: Traced(function(plain(y), x.value) if reflected else function(x.value, plain(y)))


for each in ARITHMETIC + COMPARISONS:
    setattr(Traced, f"__{each}__", forwarded(each, False))
for each in ARITHMETIC:
    setattr(Traced, f"__r{each}__", forwarded(each, True))


def essence(x: Any) -> Any:
    """What a function does, with no address in it."""
    if not callable(x):
        return x
    captured = [essence(cell.cell_contents) for cell in x.__closure__ or ()]
    return x.__code__.co_code, x.__code__.co_consts, x.__code__.co_names, captured


def traced_rule(case: Case, needs_rule: bool) -> Callable[..., Any]:
    """Without the rule it is only causal. What the case drew is the first of `tables`, with bools as int8."""
    import cutlass
    from flash_attn.cute.utils import scalar_to_ssa

    shift = case.block.bit_length() - 1

    def mask_mod(batch: Any, head: Any, query: Any, key: Any, lengths: Any, tables: Any) -> Any:
        keep = key[0] <= query[0] if case.causal else True
        if needs_rule:
            drawn = Traced(tables[0]) if case.draw else None
            cell = Traced(query[0] >> shift), Traced(key[0] >> shift)
            keep = plain(case.rule(drawn, Traced(head[0]) if case.mask_heads > 1 else 0, *cell) & keep)
        return scalar_to_ssa(keep, cutlass.Boolean)

    # The key of its compiled kernels.
    rule = *essence(case.rule), case.block, case.mask_heads > 1
    vars(mask_mod)["__cute_hash__"] = repr((needs_rule and rule, case.causal))
    return mask_mod
