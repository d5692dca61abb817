"""The reference in a wider type, which shows its own rounding error."""

import copy
import importlib
import random
import re
import sys
from contextlib import nullcontext
from typing import Any

from perclock._bench.clones import home_of
from perclock._judge.arrays import copied, is_number, leaves_of
from perclock._judge.problem import Problem, arguments_of
from perclock._judge.sides import Results, SharedInputs
from perclock._judge.tolerance import EPSILONS, module_of, widened
from perclock._layers.arrays import dtype_of

_CONVOLUTION = re.compile(r"conv(_transpose)?[123]d")


def release_memory() -> None:
    """To the GPU, from the frameworks' caches."""
    if (torch := sys.modules.get("torch")) is not None and torch.cuda.is_initialized():
        torch.cuda.empty_cache()
    if (cupy := sys.modules.get("cupy")) is not None:
        cupy.get_default_memory_pool().free_all_blocks()


class WideReference:
    """In FP64; or, if that fails or does not fit, in FP32 without TF32."""

    def __init__(self, problem: Problem, inputs: SharedInputs) -> None:
        self._problem, self._inputs = problem, inputs
        self._widths, self._function = [64, 32], None
        self._has_run = False
        self._allows_tf32 = False
        if (torch := sys.modules.get("torch")) is not None:
            self._allows_tf32 = torch.backends.cudnn.allow_tf32
            torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False

    def results(self, nudges: bool = False) -> Results:
        """On the present inputs, or with `nudges` on some that differ in their last bits.

        Empty if it cannot run so, or draws random numbers, which a wider type would draw otherwise.
        """
        while self._widths:
            try:
                found = self._run(self._widths[0], nudges)
            except Exception:
                if self._has_run:
                    return {}
            else:
                self._has_run = True
                return found
            self._widths, self._function = self._widths[1:], None
            release_memory()
        return {}

    def _run(self, bits: int, nudges: bool) -> Results:
        problem, inputs, torch = self._problem, self._inputs, sys.modules.get("torch")
        if self._function is None:
            own: Any = problem.reference()
            self._function = (
                (own.double() if bits == 64 else own.float()) if problem.is_model else own
            )
        function: Any = copy.deepcopy(self._function) if nudges else self._function
        problem.seed(random.SystemRandom().getrandbits(31))
        arrays = [_wide_copy(each, bits, nudges) for each in inputs.originals()]
        problem.seed(inputs.call_seed)
        generators, usual = problem.generator_states(), torch and torch.get_default_dtype()
        try:
            if torch:
                torch.set_default_dtype(getattr(torch, f"float{bits}"))
            with _tf32_noise(torch) if self._allows_tf32 else nullcontext():
                result = function(*arguments_of(inputs.pickled, arrays))
            leaves = [*leaves_of("the result", result)]
        finally:
            if torch:
                torch.set_default_dtype(usual)
        if problem.generator_states() != generators:
            return {}
        leaves += [(f"input {index}", arrays[index]) for index in inputs.written]
        return {
            name: importlib.import_module("numpy").asarray(x) if is_number(x) else x
            for name, x in leaves
        }


def _tf32_noise(torch: Any) -> Any:
    """PyTorch lets cuDNN round a convolution's operands to TF32, and cuDNN does so for some shapes
    and layouts. So that is the problem's precision, whichever the reference happened to get."""

    def noisy(x: Any) -> Any:
        generator = torch.Generator(x.device)
        generator.seed()
        return torch.empty_like(x).uniform_(1 - 2**-11, 1 + 2**-11, generator=generator).mul_(x)

    def intercept(
        _mode: Any, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if (
            _CONVOLUTION.fullmatch(getattr(function, "__name__", ""))
            and len(args) > 1
            and args[0].is_cuda
        ):
            args = noisy(args[0]), noisy(args[1]), *args[2:]
        return function(*args, **kwargs or {})

    return type("Noise", (torch.overrides.TorchFunctionMode,), {"__torch_function__": intercept})()


def _wide_copy(array: Any, bits: int, nudges: bool) -> Any:
    made = widened(array, bits)
    if not nudges or dtype_of(array) not in EPSILONS:
        return copied(made) if made is array else made
    xp = module_of(made)
    noise = xp.rand_like(made) if home_of(made) == "torch" else xp.random.random(made.shape)
    return made * (1 + (noise - 0.5) * 16 * EPSILONS[dtype_of(array)])
