"""The configurations of a kernel under `triton.autotune`, as candidates for `tune`."""

import inspect
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from perclock._errors import InputError


class Autotuned:
    """`kernel[grid]`, perhaps inside a functools.partial."""

    def __init__(
        self, tuner: Any, grid: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self._tuner = tuner
        self._grid = grid
        self._args = args
        self._kwargs = kwargs

    @classmethod
    def find_in(cls, candidates: object, grid: object) -> "Autotuned | None":
        args: tuple[Any, ...] = ()
        kwargs: dict[str, Any] = {}
        if isinstance(candidates, partial):
            args, kwargs = candidates.args, candidates.keywords
            candidates = candidates.func
        if inspect.isfunction(candidates) and candidates.__module__.startswith("triton."):
            launch = inspect.getclosurevars(candidates).nonlocals
            candidates, grid = launch.get("self"), launch.get("grid")
        module = sys.modules.get("triton.runtime.autotuner")
        if module is None or not isinstance(candidates, module.Autotuner):
            if grid is not None:
                raise InputError("the kernel must have triton.autotune as its outermost decorator")
            return None
        if grid is None:
            raise InputError("give the kernel its grid: tune(kernel[grid], inputs=arguments)")
        return cls(candidates, grid, args, kwargs)

    def configs(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Those that the kernel's own pruning leaves, by name."""
        tuner = self._tuner
        tuner.nargs = dict(zip(tuner.arg_names, self._args + args, strict=False))
        try:
            pruned = tuner.prune_configs({**self._kwargs, **kwargs})
        finally:
            tuner.nargs = None
        return {_name_of(config): config for config in pruned}

    def launcher(self, config: Any) -> Callable[..., None]:
        tuner, own = self._tuner, {**self._kwargs, **config.all_kwargs()}
        # As in Triton's own tuning, these are part of the time.
        hooks = [config.pre_hook] if config.pre_hook else []
        if tuner.user_defined_pre_hook:
            hooks.append(tuner.pre_hook)
        elif tuner.reset_to_zero:
            hooks.append(partial(tuner.pre_hook, reset_only=True))

        def launch(*args: Any, **kwargs: Any) -> None:
            args, kwargs = self._args + args, {**own, **kwargs}
            for hook in hooks:
                hook({**dict(zip(tuner.arg_names, args, strict=False)), **kwargs})
            tuner.fn.run(*args, grid=self._grid, warmup=False, **kwargs)

        launch.__name__ = tuner.base_fn.__name__
        return launch


def _name_of(config: Any) -> str:
    terms = config.all_kwargs()
    if terms.get("num_ctas") == 1:
        del terms["num_ctas"]
    return ",".join(f"{key}={value}" for key, value in terms.items())
