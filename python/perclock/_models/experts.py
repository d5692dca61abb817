"""The expert layers of transformers, and packed ones to take their place."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module

from perclock import _native
from perclock._errors import InputError
from perclock._layers.arrays import home_of
from perclock._layers.fp4_tensor import FP4_BLOCKS
from perclock._layers.fp8_scales import SCALE_BLOCK
from perclock._models.pretrained import converters_of
from perclock._models.rounding import Rounding, largest_magnitude
from perclock.moe import Experts
from perclock.moe._image import PROJECTIONS, Projection, Spec, pack_image
from perclock.moe._lossless import LosslessMatrix
from perclock.moe._operators import activate
from perclock.moe._stored import Naming, stack_name

_SIZE_STEPS = FP4_BLOCKS | {"lossless": 16, "fp8": 16, "fp8_block": SCALE_BLOCK}


def is_experts(module: Module) -> bool:
    """Whether it has the forward that transformers shares among its models' stacked experts."""
    scope = getattr(type(module).forward, "__globals__", {}).get("__name__")
    return scope == "transformers.integrations.moe" and hasattr(module, "has_gate")


class Stacks(NamedTuple):
    """What a module of experts holds. `spec` is None if perclock lacks its activation."""

    spec: Spec | None
    is_transposed: bool  # each matrix is stored with K first
    is_interleaved: bool
    dtype: torch.dtype


def stacks_of(module: Module, format: str) -> Stacks:
    count, *sizes = module.down_proj.shape
    hidden, intermediate = sizes[::-1] if module.is_transposed else sizes
    is_interleaved = module.has_gate and not module.is_concatenated
    spec = Spec(format, count, hidden, intermediate, has_biases=module.has_bias)
    found = _with_activation(spec, module, is_interleaved)
    return Stacks(found, module.is_transposed, is_interleaved, module.down_proj.dtype)


def _with_activation(spec: Spec, module: Module, is_interleaved: bool) -> Spec | None:
    """It is known by its values, since models name and write it in many ways."""
    limit, alpha = (
        getattr(module, name, getattr(module, f"swiglu_{name}", None))
        for name in ("limit", "alpha")
    )
    steps = torch.tensor([0.01, 0.3, 1.1, 2.5, 6, 9, 30, 1e3], dtype=torch.float64, device="cpu")
    gate, up = torch.cartesian_prod(*[torch.cat([steps, -steps])] * 2).T
    candidates = [spec._replace(activation="relu2")]
    if module.has_gate:
        clamps = [None, *([float(limit)] if isinstance(limit, int | float) and limit > 0 else [])]
        kinds: list[tuple[str, float | None]] = [
            (name, None) for name in ("silu", "gelu", "gelu_tanh")
        ]
        kinds += [("clamped_swiglu", alpha)] if isinstance(alpha, float) else []
        candidates = [
            spec._replace(activation=x, limit=c, alpha=a) for x, a in kinds for c in clamps
        ]
    sums = torch.stack([gate, up], int(is_interleaved)).view(1, -1)
    try:
        found = module._apply_gate(sums) if module.has_gate else module.act_fn(up[None])
    except RuntimeError:  # it has weights of its own, or takes only the layer's width
        return None
    ours = torch.cat([gate, up])[None] if module.has_gate else up[None]
    matches = (x for x in candidates if torch.allclose(activate(x, ours), found, 1e-6, 1e-6))
    return next(matches, None)


def why_not(stacks: Stacks) -> str | None:
    """Why no packed layer can take its place."""
    if stacks.spec is None:
        return "the kernels lack these experts' activation"
    block = _SIZE_STEPS[stacks.spec.format]
    if stacks.spec.hidden % block or stacks.spec.intermediate % block:
        return f"the experts' sizes are no multiples of {block}"
    try:
        _native.moe_bytes(stacks.spec.shape)
    except InputError as error:
        return str(error)
    return None


def naming_of(model: Module, name: str, stacks: Stacks) -> Naming:
    """As the model's own checkpoints have it; or for BF16, as its module does."""
    if stacks.spec is not None and stacks.spec.format == "lossless":
        return Naming(
            by_expert=False, interleaved=stacks.is_interleaved, transposed=stacks.is_transposed
        )
    if stacks.is_transposed or stacks.is_interleaved:
        return Naming(by_expert=False, interleaved=stacks.is_interleaved)
    for each in converters_of(model):
        sources = [re.search(r"\.\*\.(\w+)\.weight", x) for x in each.source_patterns]
        if re.search(each.target_patterns[0], f"{name}.gate_up_proj") and sources[0]:
            return naming_like(sources[0][1])
    return Naming()


_NAMINGS = Naming(), Naming("w1", "w3", "w2")


def weight_names(model: Module, name: str) -> list[str]:
    """Within a module of experts: of its stacks, and of its matrices in a checkpoint."""
    module = model.get_submodule(name)
    naming = naming_of(model, name, stacks_of(module, ""))
    count = len(module.down_proj) if naming.by_expert else 0
    matrices = [f"{expert}.{each}.weight" for expert in range(count) for each in naming[:3]]
    return [*dict(module.named_parameters()), *matrices]


def naming_like(own_name: str) -> Naming:
    """The one in which an expert's matrix has that name."""
    return next((each for each in _NAMINGS if own_name in each[:3]), Naming())


@dataclass(frozen=True)
class ExpertsJob:
    """`read` gives an expert's matrix with K last: a Quantized, a LosslessMatrix, or floats."""

    spec: Spec
    naming: Naming
    dtype: torch.dtype
    read: Callable[[int, Projection], Any]

    @property
    def format(self) -> str:
        return self.spec.format


def job_of(model: Module, name: str, format: str) -> ExpertsJob:
    """For a module that holds its weights."""
    stacks = stacks_of(model.get_submodule(name), format)
    assert stacks.spec is not None
    read = functools.partial(_matrix_in, model, name, stacks.spec)
    return ExpertsJob(stacks.spec, naming_of(model, name, stacks), stacks.dtype, read)


def _matrix_in(model: Module, name: str, spec: Spec, expert: int, projection: Projection) -> Tensor:
    module = model.get_submodule(name)
    matrix = getattr(module, stack_name(spec, projection)).detach()[expert]
    return matrix.T if module.is_transposed else matrix


def check_finite(model: Module, name: str) -> None:
    for own_name, parameter in model.get_submodule(name).named_parameters():
        if parameter.ndim == 3:
            largest_magnitude(f"{name}.{own_name}", parameter.detach())


def packed(
    name: str, job: ExpertsJob, device: torch.device, bias_of: Callable[[str], Tensor]
) -> tuple[Experts, float | None]:
    """The new layer, and its error if it was rounded. Each matrix has a global scale of its own."""
    spec, rounding = job.spec, Rounding(job.format)
    if device.type == "meta":
        image = torch.empty(spec.nbytes, dtype=torch.uint8, device=device)
        return Experts._of(spec, job.naming, image, job.dtype), None

    def matrix_of(expert: int, projection: Projection) -> Any:
        matrix = job.read(expert, projection)
        if not isinstance(matrix, Tensor):
            return matrix
        if spec.is_lossless:
            return LosslessMatrix(matrix.to(job.dtype))
        matrix = matrix.to(device)
        largest = largest_magnitude(f"{name}.{stack_name(spec, projection)}", matrix)
        return rounding.quantize(matrix, largest)

    biases = {
        each: bias_of(f"{stack_name(spec, each)}_bias").detach().float()
        for each in (PROJECTIONS if spec.has_biases else ())
    }
    home = home_of(torch.empty(0, device=device), name)
    image = pack_image(spec, home, matrix_of, biases, job.naming.interleaved)
    return Experts._of(spec, job.naming, image, job.dtype), rounding.error
