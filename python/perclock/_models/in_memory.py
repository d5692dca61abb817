"""`perclock.convert`."""

import functools
from collections.abc import Mapping

import torch
from torch.nn import Module

from perclock._errors import InputError
from perclock._layers.fusion import Tensors
from perclock._models import adapters, choice, decoding, experts, saving
from perclock._models.account import Conversion
from perclock._models.api import Request
from perclock._models.experts import ExpertsJob
from perclock._models.pretrained import is_pretrained
from perclock._models.replace import Job, Replacer, bytes_of
from perclock._models.rounding import largest_magnitude


def convert_in_place(model: Module, request: Request) -> Conversion:
    if not isinstance(model, Module):
        raise InputError(f"model: expected a torch.nn.Module, not a {type(model).__name__}")
    if choice.is_linear(model):
        raise InputError(
            f"model: a lone layer cannot replace itself; use {request.weights}.Linear.from_linear"
        )
    if experts.is_experts(model):
        raise InputError("model: experts cannot replace themselves; convert their parent")
    reasons = choice.Choice(model, request).reasons
    choice.refuse_nothing_to_do(reasons, model)
    jobs = {name: job_of(model, name, request) for name, why in reasons.items() if why is None}
    for name, job in jobs.items() if request.rounds else ():  # this raises before any change
        if isinstance(job, ExpertsJob):
            experts.check_finite(model, name)
        else:
            largest_magnitude(f"{name}.weight", _weight_of(model, name)["weight"])
    return run_jobs(model, jobs, request, reasons, bytes_of(model))


def job_of(model: Module, name: str, request: Request) -> Job | ExpertsJob:
    """For a layer that holds its weight."""
    layer = model.get_submodule(name)
    if experts.is_experts(layer):
        return experts.job_of(model, name, request.weights or "")
    read = functools.partial(_weight_of, model, name)
    return Job(request.weights or "", choice.shape_of(layer), layer.weight.dtype, read)


def _weight_of(model: Module, name: str) -> Tensors:
    layer = model.get_submodule(name)
    weight = layer.weight.detach()
    return {"weight": weight.t() if choice.is_conv1d(layer) else weight}


def run_jobs(
    model: Module,
    jobs: Mapping[str, Job | ExpertsJob],
    request: Request,
    reasons: Mapping[str, str | None],
    bytes_before: int,
) -> Conversion:
    for each in filter(is_pretrained, model.modules()):
        saving.install(each)
        decoding.install(each)
    replacer = Replacer(model, jobs, request.fuses)
    replacer.run()
    for each in filter(is_pretrained, model.modules()):
        adapters.install(each)
    left_out = choice.left_out_of(model, reasons, request.skip) if request.weights else []
    choice.warn_of_large_weights(left_out, bytes_of(model))
    notes = []
    if any(job.dtype not in (torch.bfloat16, torch.float16) for job in jobs.values()):
        notes.append("The GPU's kernels take 16-bit inputs. For speed, cast the model to bfloat16.")
    layers = {name: job.format for name, job in jobs.items()}
    return Conversion(
        bytes_before, bytes_of(model), layers, replacer.errors, replacer.fused, left_out, notes
    )
