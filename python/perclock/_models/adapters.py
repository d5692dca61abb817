"""`load_adapter` of a converted model. PEFT would pass over its packed experts in silence."""

import functools
from typing import Any

from perclock._errors import InputError
from perclock.moe._image import PROJECTIONS
from perclock.moe._module import NO_ADAPTERS, Experts
from perclock.moe._stored import stack_name


def install(model: Any) -> None:
    if hasattr(model, "load_adapter") and any(isinstance(x, Experts) for x in model.modules()):
        model.load_adapter = functools.partial(load_adapter, model)


def load_adapter(model: Any, *args: Any, **options: Any) -> Any:
    """transformers' own. An adapter that changes packed experts is taken out again, and refused."""
    earlier = set(getattr(model, "peft_config", ()))
    result = type(model).load_adapter(model, *args, **options)
    stacks = [
        f".{name}.{stack_name(module._spec, each)}"
        for name, module in model.named_modules()
        if isinstance(module, Experts)
        for each in PROJECTIONS
    ]
    for name in model.peft_config.keys() - earlier:
        targets = getattr(model.peft_config[name], "target_parameters", None) or ()
        if any(stack.endswith(f".{target}") for stack in stacks for target in targets):
            model.delete_adapter(name)
            raise InputError(f"{name}: {NO_ADAPTERS}")
    return result
