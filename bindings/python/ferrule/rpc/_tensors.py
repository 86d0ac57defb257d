"""How torch's tensors and compiled functions travel. Only a process with torch imports this."""

import functools
import io
from typing import Any

import torch

from ferrule.rpc import _gradients
from ferrule.rpc._pickling import Packer, Reducer, incoming

_DTYPES = {str(value): value for value in vars(torch).values() if isinstance(value, torch.dtype)}
_DTYPE_NAMES = {dtype: name for name, dtype in _DTYPES.items()}
# A view keeps its strides if the gaps between its elements are small, or less than half.
_SMALL_SPAN = 4096


def find_reducer(kind: type) -> Reducer | None:
    if kind is torch.Tensor or kind is torch.nn.Parameter:
        return _reduce_tensor
    if issubclass(kind, torch.Tensor):
        return _reduce_subclass
    if issubclass(kind, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return lambda _, operator: (_find_operator, (str(operator),))
    if issubclass(kind, torch.jit.ScriptFunction):
        return lambda _, function: (_rebuild_function, _save_function(function))
    if issubclass(kind, torch.jit.ScriptModule):
        return _reduce_script_module
    return None


def _reduce_tensor(packer: Packer, tensor: torch.Tensor) -> Any:
    if tensor.requires_grad or type(tensor) is not torch.Tensor:
        link = _gradients.record_send(packer, tensor)
        is_parameter = type(tensor) is not torch.Tensor
        pieces = tensor.detach(), is_parameter, tensor.requires_grad, link
        return _gradients.receive, pieces, tensor.__dict__ or None, None, None, _set_attributes
    if packer.device_map or not tensor.is_cpu:
        index = tensor.device.index or 0
        target = packer.place("cpu" if tensor.is_cpu else f"{tensor.device.type}:{index}")
    else:
        target = "cpu"
    if tensor.layout is not torch.strided:
        return _reduce_sparse(tensor)
    if tensor.is_quantized or tensor.is_nested:
        return NotImplemented
    shape, length = tuple(tensor.shape), tensor.nbytes
    index, strides = _attach(packer, tensor, shape, length) if length else (None, None)
    arguments = index, _DTYPE_NAMES[tensor.dtype], shape, strides, target
    if tensor.__dict__:
        return _rebuild, arguments, tensor.__dict__, None, None, _set_attributes
    return _rebuild, arguments


def _attach(
    packer: Packer, tensor: torch.Tensor, shape: tuple[int, ...], length: int
) -> tuple[int, tuple[int, ...]]:
    """Add the elements to the message, and return their index and strides there."""
    if tensor.is_cpu and not (tensor.is_conj() or tensor.is_neg()):
        strides, span = tensor.stride(), length
        if not tensor.is_contiguous():
            last = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
            span = (last + 1) * tensor.element_size()
        # The storage is what is kept, since another thread may assign to `tensor.data`.
        storage, offset = tensor.untyped_storage(), tensor.storage_offset() * tensor.element_size()
        address = storage.data_ptr()
        if not address or offset + span > storage.nbytes():
            raise RuntimeError(
                "a tensor cannot be sent, since its storage has been freed or shrunk"
            )
        if span <= max(2 * length, _SMALL_SPAN):
            return packer.attach((address + offset, span, storage)), strides
    blob, index = packer.stage(length)
    return index, torch.frombuffer(blob, dtype=tensor.dtype).view(shape).copy_(tensor).stride()


def _rebuild(
    index: int | None, dtype: str, shape: tuple[int, ...], strides: tuple[int, ...], target: str
) -> torch.Tensor:
    if torch.is_inference_mode_enabled():
        # What arrives must not depend on which thread happens to read the message.
        with torch.inference_mode(False):
            return _rebuild(index, dtype, shape, strides, target)
    if index is None:
        return torch.empty(shape, dtype=_DTYPES[dtype], device=target)
    tensor = torch.frombuffer(incoming.message[0][index], dtype=_DTYPES[dtype])
    if strides != (1,):
        # In place, since autograd restricts what may be done with a view.
        tensor.as_strided_(shape, strides)
    return tensor if target == "cpu" else tensor.to(target)


def _set_attributes(tensor: torch.Tensor, attributes: dict[str, Any]) -> None:
    tensor.__dict__.update(attributes)


def _reduce_subclass(packer: Packer, tensor: torch.Tensor) -> Any:
    """A subclass that only adds methods and attributes goes as the tensor that it is."""
    kind = type(tensor)
    usual = (torch.Tensor, torch.nn.Parameter)
    hooks = "__reduce_ex__", "__torch_dispatch__", "__setstate__"
    if not any(all(getattr(kind, it) is getattr(base, it) for it in hooks) for base in usual):
        return NotImplemented
    with torch._C.DisableTorchFunctionSubclass():
        plain = tensor.as_subclass(torch.Tensor)
    arguments = plain, kind, tensor.is_leaf and packer.context is None
    return _rebuild_subclass, arguments, tensor.__dict__ or None, None, None, _set_attributes


def _rebuild_subclass(plain: torch.Tensor, kind: type, is_leaf: bool) -> torch.Tensor:
    if is_leaf:
        return torch.Tensor._make_subclass(kind, plain, plain.requires_grad)
    return plain.as_subclass(kind)


def _reduce_sparse(tensor: torch.Tensor) -> Any:
    layout, shape = tensor.layout, tuple(tensor.shape)
    if layout is torch.sparse_coo:
        pieces = tensor._indices(), tensor._values()
        return _rebuild_coordinates, (pieces, shape, tensor.is_coalesced())
    if layout in (torch.sparse_csr, torch.sparse_bsr):
        indices = tensor.crow_indices(), tensor.col_indices()
    elif layout in (torch.sparse_csc, torch.sparse_bsc):
        indices = tensor.ccol_indices(), tensor.row_indices()
    else:
        return NotImplemented
    return _rebuild_compressed, ((*indices, tensor.values()), shape, layout)


def _rebuild_coordinates(pieces: Any, shape: tuple[int, ...], is_coalesced: bool) -> torch.Tensor:
    return torch.sparse_coo_tensor(
        *pieces, shape, is_coalesced=is_coalesced, check_invariants=False
    )


def _rebuild_compressed(pieces: Any, shape: tuple[int, ...], layout: Any) -> torch.Tensor:
    return torch.sparse_compressed_tensor(*pieces, shape, layout=layout, check_invariants=False)


def _find_operator(name: str) -> Any:
    return functools.reduce(getattr, name.split("."), torch.ops)


@functools.lru_cache(maxsize=256)
def _save_function(function: Any) -> Any:
    """The saved code has no default arguments, so those go beside it, with their positions."""
    arguments = enumerate(function.schema.arguments)
    defaults = {it.name: (at, it.default_value) for at, it in arguments if it.has_default_value()}
    return function.save_to_buffer(), defaults


def _rebuild_function(code: bytes, defaults: dict[str, tuple[int, Any]]) -> Any:
    return functools.partial(_call_function, code, defaults)


def _call_function(code: bytes, defaults: Any, /, *args: Any, **kwargs: Any) -> Any:
    missing = {name: value for name, (at, value) in defaults.items() if at >= len(args)}
    return _load_function(code)(*args, **missing | kwargs)


@functools.lru_cache(maxsize=256)
def _load_function(code: bytes) -> Any:
    return _load_script(code)


def _reduce_script_module(_: Packer, module: Any) -> Any:
    return _load_script, (module.save_to_buffer(),)


def _load_script(code: bytes) -> Any:
    # torch 2.16 no longer exports this as `torch.jit.load`.
    return torch.jit._serialization.load(io.BytesIO(code))
