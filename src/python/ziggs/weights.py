"""(2N-2):2N sparse weights, rewritten as 2:4 by SlideSparse's method (arXiv 2603.05232)."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

from ._arrays import as_tensor
from ._native import Error, InputError, define, is_plain, native, needs_grad

__all__ = ["Loss", "PackedLinear", "PackedWeights", "convert", "load", "load_into", "pack", "use_tuning"]

# In the order of WeightType, whose numbers a layout holds.
_WEIGHT_TYPES = (torch.bfloat16, torch.float16, torch.float32, torch.int8, torch.float8_e4m3fn)
_PARTS = ("layout", "values", "positions", "scale_bytes", "negative_zeros")
_STORED_TYPES = {
    "BOOL": torch.bool,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E5M2": torch.float8_e5m2,
    "BF16": torch.bfloat16,
    "C64": torch.complex64,
    **{f"F{bits}": getattr(torch, f"float{bits}") for bits in (16, 32, 64)},
    **{f"I{bits}": getattr(torch, f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"U{bits}": getattr(torch, f"uint{bits}") for bits in (8, 16, 32, 64)},
}


class Loss(NamedTuple):
    """The non-zeros that were pruned, and the norm of each change over that of the given weights."""

    pruned: int
    pruning_error: float
    rounding_error: float


def _type_number(dtype: torch.dtype) -> int:
    if dtype not in _WEIGHT_TYPES:
        raise InputError(f"{dtype} cannot be packed. The types are {', '.join(map(str, _WEIGHT_TYPES))}.")
    return _WEIGHT_TYPES.index(dtype)


class PackedWeights(torch.nn.Module):
    """A matrix of [outputs, inputs], from `pack` or `load`. `loss` is None if it came from a file.

    Its arrays stay in host memory. Moving it to a GPU puts a copy there, in the order that the kernels read.
    """

    layout: Tensor
    scale_bytes: Tensor
    arranged: Tensor | None

    def __init__(self, parts: Iterable[Any], loss: Loss | None = None) -> None:
        super().__init__()
        for name, part in zip(_PARTS, parts, strict=True):
            self.register_buffer(name, as_tensor(part))
        self.register_buffer("arranged", None, persistent=False)
        self._numbers: list[int] = self.layout.tolist()
        rows, columns, group, number = self._numbers
        self.shape = torch.Size((rows, columns))
        self.pattern = f"{group - 2}:{group}"
        self.dtype: torch.dtype = _WEIGHT_TYPES[number]
        self.loss = loss

    @property
    def device(self) -> torch.device:
        return (self.layout if self.arranged is None else self.arranged).device

    @property
    def scales(self) -> Tensor | None:
        """What each row is multiplied by, as [outputs, 1], if packing quantised it."""
        return self.scale_bytes.view(torch.float32)[:, None].to(self.device) if self.scale_bytes.numel() else None

    def unpack(self) -> Tensor:
        """The bits that were packed. `scales` are not applied."""
        return as_tensor(native.unpack_weights(self._parts())).view(self.dtype).view(self.shape).to(self.device)

    def _parts(self) -> list[Tensor]:
        return [getattr(self, name) for name in _PARTS]

    def _arrange(self, device: torch.device) -> None:
        self.arranged = as_tensor(native.arrange_weights(self._parts())).to(device)

    def _apply(self, function: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        device = function(torch.empty(0, dtype=torch.uint8, device=self.device)).device
        if device.type != "cuda":
            self.arranged = None
            return super()._apply(function, recurse)  # type: ignore[no-untyped-call]
        if device != self.device:
            self._arrange(device)
        return self

    def _takes(self, dtype: torch.dtype) -> bool:
        """int8 and fp8 weights quantise whatever input they get."""
        return self.dtype in (dtype, torch.int8, torch.float8_e4m3fn)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        # Bytes of the right size could still be of another type or pattern.
        if (layout := state.get(f"{prefix}layout", self.layout)).tolist() != self.layout.tolist():
            raise InputError(f"{prefix}layout is {layout.tolist()}, but these weights have {self.layout.tolist()}.")
        for optional in ("scale_bytes", "negative_zeros"):
            if prefix + optional in state:
                setattr(self, optional, torch.empty_like(state[prefix + optional], device=self.layout.device))
        super()._load_from_state_dict(state, prefix, *rest)
        self.loss = None
        for name in _PARTS:
            if (part := getattr(self, name)).is_cuda:
                setattr(self, name, part.cpu())
        if self.arranged is not None:
            # In place, since a CUDA graph may hold the address.
            self.arranged.copy_(as_tensor(native.arrange_weights(self._parts())))

    # Having this also keeps torch.nn.TransformerEncoderLayer off its fused path, which reads its layers' weights.
    @classmethod
    def __torch_function__(cls, function: Any, *_: Any, **__: Any) -> NoReturn:
        raise InputError(f"{function.__name__} cannot take packed weights. Unpack them, or leave their layer dense.")

    def extra_repr(self) -> str:
        return f"{list(self.shape)}, {self.pattern}, {self.dtype}"


def pack(
    weight: Tensor, pattern: str = "6:8", *, prune: bool = False, dtype: torch.dtype | None = None
) -> PackedWeights:
    """Loses nothing, unless `prune` lets it drop an over-full group's smallest weights or `dtype` converts them."""
    weight = as_tensor(weight).detach()
    if weight.dim() != 2:
        raise InputError(f"the weight has the shape {list(weight.shape)}, but it must have 2 axes.")
    given, wanted = _type_number(weight.dtype), _type_number(dtype or weight.dtype)
    parts, *loss = native.pack_weights(weight.contiguous().cpu(), given, pattern, prune, wanted)
    return PackedWeights(parts, Loss(*loss)).to(weight.device)


def _new_output(parts: Sequence[Tensor], x: Tensor, bias: Tensor | None, outputs: int) -> Tensor:
    return x.new_empty(x.size(0), outputs)


def _run_linear(parts: Sequence[Tensor], x: Tensor, bias: Tensor | None, outputs: int) -> Tensor:
    out = _new_output(parts, x, bias, outputs)
    native.packed_linear(parts, x, bias, out)
    return out


_linear = define(
    "packed_linear(Tensor[] parts, Tensor x, Tensor? bias, SymInt outputs) -> Tensor", _new_output, _run_linear
)


def _new_output_on_gpu(weight: Tensor, layout: Sequence[int], tuning: str, x: Tensor, bias: Tensor | None) -> Tensor:
    return x.new_empty(x.size(0), layout[0])


def _run_on_gpu(*inputs: Any) -> Tensor:
    out = _new_output_on_gpu(*inputs)
    native.packed_linear_on_gpu(*inputs, out)
    return out


_linear_on_gpu = define(
    "packed_linear_on_gpu(Tensor weight, int[] layout, str tuning, Tensor x, Tensor? bias) -> Tensor",
    _new_output_on_gpu,
    _run_on_gpu,
)


def _multiply(x: Tensor, bias: Tensor | None, layer: "PackedLinear") -> Any:
    weight = layer.weight
    if (arranged := weight.arranged) is None:
        return _linear(weight._parts(), x, bias, layer.out_features)
    return (_run_on_gpu if is_plain(arranged, x, bias) else _linear_on_gpu)(
        arranged, weight._numbers, layer.tuning, x, bias
    )


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, bias: Tensor | None, layer: "PackedLinear") -> Any:
        return _multiply(x, bias, layer)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> NoReturn:
        raise Error("packed weights are for inference, and have no backward pass.")


class PackedLinear(torch.nn.Module):
    """`x @ weight.mT + bias`, for inference. With int8 or fp8 weights, it quantises each token too."""

    tuning = ""

    def __init__(self, weight: PackedWeights, bias: Tensor | None = None) -> None:
        super().__init__()
        self.out_features, self.in_features = weight.shape
        if bias is not None and bias.shape != weight.shape[:1]:
            raise InputError(f"the bias has the shape {list(bias.shape)}, but the weight {list(weight.shape)}.")
        self.weight = weight
        self.bias = None if bias is None else torch.nn.Parameter(bias.detach().clone(), requires_grad=False)

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = self.weight, self.bias
        if x.device != weight.device:
            raise InputError(f"x is on {x.device}, but the weight is on {weight.device}.")
        if not weight._takes(x.dtype) and torch.is_autocast_enabled(x.device.type):
            x = x.to(weight.dtype)
        if x.dim() == 0 or x.size(-1) != self.in_features or not weight._takes(x.dtype):
            raise InputError(f"x is {list(x.shape)}, {x.dtype}, but the weight is {weight.extra_repr()}.")
        out: Tensor = (_Linear.apply if needs_grad(x, bias) else _multiply)(x.reshape(-1, self.in_features), bias, self)
        return out.view(*x.shape[:-1], self.out_features)


def _linear_layers(model: torch.nn.Module) -> dict[str, torch.nn.Linear]:
    """By the names of their weights. A subclass may do more than the product, so it does not count."""
    modules = model.named_modules(remove_duplicate=False)
    return {f"{name}.weight": module for name, module in modules if name and type(module) is torch.nn.Linear}


def _replace_layers(model: torch.nn.Module, packed: Mapping[str, PackedWeights]) -> None:
    layers = _linear_layers(model)
    for name, weight in packed.items():
        if not weight._takes(layers[name].weight.dtype):
            raise InputError(f"{name} is packed as {weight.dtype}, but the model has {layers[name].weight.dtype}.")
        weight.to(layers[name].weight.device)
    for name, weight in packed.items():
        parent, _, child = name.removesuffix(".weight").rpartition(".")
        layer = PackedLinear(weight, layers[name].bias).train(layers[name].training)
        setattr(model.get_submodule(parent), child, layer)


def convert(
    model: torch.nn.Module,
    pattern: str = "6:8",
    *,
    prune: bool = False,
    dtype: torch.dtype | None = None,
    include: str | Sequence[str] = (),
    exclude: str | Sequence[str] = (),
) -> dict[str, Loss | None]:
    """Replaces the model's `torch.nn.Linear` layers with packed ones, and returns what each weight lost.

    `include` and `exclude` are wildcards on the weights' names. By default output heads and routers stay dense. If a
    layer is refused, the model stays as it was.
    """
    layers = _linear_layers(model)
    if not layers:
        raise InputError("there is no torch.nn.Linear within the model. For one layer, use PackedLinear(pack(...)).")
    wildcards = ([text] if isinstance(text, str) else list(text) for text in (include, exclude))
    packed = {}
    for name in map(str, native.filter_matrices(list(layers), *wildcards)):
        try:
            packed[name] = pack(layers[name].weight, pattern, prune=prune, dtype=dtype)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
    _replace_layers(model, packed)
    return {name: weight.loss for name, weight in packed.items()}


def use_tuning(model: torch.nn.Module, path: str | os.PathLike[str]) -> None:
    """Lets the model's packed layers take their tiles from a file that `ziggs-tune --weights` wrote."""
    native.check_tuning(tuning := os.path.abspath(path))
    for module in model.modules():
        if isinstance(module, PackedLinear):
            module.tuning = tuning


def load(path: str | os.PathLike[str]) -> dict[str, PackedWeights | Tensor]:
    """Every tensor of a file that `ziggs-sched pack` wrote."""
    tensors: dict[str, PackedWeights | Tensor] = {}

    def add_packed(name: bytes, parts: Any) -> None:
        tensors[os.fsdecode(bytes(name))] = PackedWeights(parts)

    def add_plain(name: bytes, dtype: str, shape: Sequence[int], data: Any) -> None:
        tensors[os.fsdecode(bytes(name))] = as_tensor(data).view(_STORED_TYPES[dtype]).view(tuple(shape))

    native.read_weights(os.fsencode(path), add_packed, add_plain)
    return tensors


def load_into(model: torch.nn.Module, path: str | os.PathLike[str]) -> None:
    """Gives the model the file's tensors, and a packed layer for each packed one. A misfit leaves it as it was."""
    tensors = load(path)
    packed = {name: tensor for name, tensor in tensors.items() if isinstance(tensor, PackedWeights)}
    plain = {name: tensor for name, tensor in tensors.items() if name not in packed}
    state, layers = model.state_dict(keep_vars=True), _linear_layers(model)
    for name, tensor in tensors.items():
        if name not in (layers if name in packed else state) or state[name].shape != tensor.shape:
            place = "torch.nn.Linear" if name in packed else "tensor"
            raise InputError(f"{path}: the model has no {place} for {name}, which is {list(tensor.shape)}.")
    # A checkpoint holds tied tensors once.
    loaded = {id(state[name]) for name in plain}
    if missing := [name for name, tensor in state.items() if name not in packed and id(tensor) not in loaded]:
        raise InputError(f"{path}: it lacks {len(missing)} of the model's tensors, such as {missing[0]}.")
    _replace_layers(model, packed)
    model.load_state_dict(plain, strict=False)
