"""What a packed layer gives as its `weight`. It needs PyTorch."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from perclock._errors import InputError


def refuse_writing() -> NoReturn:
    raise InputError(
        "a packed layer's weight is read-only, so it cannot be trained, tied or changed; "
        "leave the layer unconverted, or load new weights with load_state_dict"
    )


class WeightView(torch.Tensor):  # type: ignore[misc]
    """Its shape, type and device are free to read. Computing with it dequantizes the weights.

    A write would change only that copy, so it raises, also through a slice or `.data`.
    """

    _values: Callable[[], torch.Tensor]

    @staticmethod
    def __new__(
        cls: Any, values: Callable[[], torch.Tensor], shape: Any, dtype: Any, device: Any
    ) -> "WeightView":
        self: WeightView = torch.Tensor._make_wrapper_subclass(
            cls, shape, dtype=dtype, device=device
        )
        self._values = values
        return self

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name == "__set__":
            name = func.__self__.__name__ + "_"
        wants_gradient = name == "requires_grad_" and all((*args[1:], *(kwargs or {}).values()))
        if name == "data_" or wants_gradient:
            refuse_writing()
        if name in ("__repr__", "tolist", "numpy", "__reduce_ex__", "__deepcopy__"):
            return func(args[0]._values(), *args[1:], **(kwargs or {}))
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **(kwargs or {}))

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        for i, formal in enumerate(func._schema.arguments):
            if formal.alias_info is not None and formal.alias_info.is_write:
                given = args[i] if i < len(args) else kwargs.get(formal.name)
                if any(isinstance(each, cls) for each in tree_leaves(given)):
                    refuse_writing()
        if func is torch.ops.aten.detach.default:
            return cls(args[0]._values, args[0].shape, args[0].dtype, args[0].device)
        args, kwargs = tree_map_only(cls, lambda view: view._values(), (args, kwargs))
        result = func(*args, **kwargs)
        if not func.is_view:
            return result
        return tree_map_only(
            torch.Tensor, lambda it: cls(it.contiguous, it.shape, it.dtype, it.device), result
        )
