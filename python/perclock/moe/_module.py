"""`perclock.moe.Experts`. It is imported on first use, since it needs PyTorch."""

import copy
import warnings
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from perclock._errors import InputError
from perclock._layers.arrays import home_of
from perclock._layers.captures import UNSEEN_BY_GRAPH, is_captured
from perclock._layers.fusion import Tensors
from perclock._layers.operators import autocast, image_of
from perclock._layers.state import discards_values, is_filling_up, put_in_pickle, take_from_pickle
from perclock.moe import _stored, _stored_lossless
from perclock.moe._image import (
    PROJECTIONS,
    Image,
    Projection,
    Spec,
    blank_image,
    moved,
    pack_image,
    ready,
)
from perclock.moe._operators import mixture
from perclock.moe._prepared import Activation, Prepared, prepare
from perclock.moe._stored import Naming, Unit, stack_name

_Place = tuple[int, Projection]

NO_ADAPTERS = (
    "the adapter changes experts, and packed ones take no LoRA; merge it into the unconverted "
    'model, or convert with skip="experts"'
)


class Experts(torch.nn.Module):  # type: ignore[misc]
    """A layer's frozen experts, called as `experts(x, ids, weights)` like those of transformers.

    The arguments are those of `prepare`. The weights are the buffer `packed_weight`, in the
    kernels' own layout. A state_dict or a pickle holds them in a published one.
    """

    __module__ = "perclock.moe"
    packed_weight: Tensor

    def __init__(
        self, gate_up: Any, down: Any, activation: Activation = "silu", **options: Any
    ) -> None:
        made = prepare(gate_up, down, activation, **options)
        interleaved = bool(options.get("interleaved"))
        biases = (options.get(f"{each}_bias") for each in PROJECTIONS)
        dtype = next((x.dtype for x in biases if isinstance(x, Tensor)), torch.float32)
        naming = Naming(
            by_expert=not interleaved and made._spec.format != "lossless", interleaved=interleaved
        )
        self._set_up(made._spec, naming, torch.as_tensor(made._image), dtype)

    @classmethod
    def _of(cls, spec: Spec, naming: Naming, image: Tensor, dtype: torch.dtype) -> "Experts":
        made = object.__new__(cls)
        made._set_up(spec, naming, image, dtype)
        return made

    def _set_up(self, spec: Spec, naming: Naming, image: Tensor, dtype: torch.dtype) -> None:
        torch.nn.Module.__init__(self)
        self._spec, self._text, self._naming = spec, spec.text(), naming
        self._dtype = dtype  # of the biases in a state_dict
        self._arrived: Tensors = {}  # from shards, while the rest of their matrix is to come
        self.num_experts = spec.experts
        self._alias = SimpleNamespace(buffers=self._buffers)
        self.register_buffer("packed_weight", image, persistent=False)

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        if not isinstance(hidden_states, Tensor):
            raise InputError(f"x: expected a tensor, not a {type(hidden_states).__name__}")
        x = autocast(hidden_states)
        # As in PackedLinear, so that layers of other lengths share their compiled code.
        buffers = self._alias.buffers if self._alias.buffers is self._buffers else self._buffers
        return mixture(x, top_k_index, top_k_weights, buffers["packed_weight"], self._text)

    @property
    def prepared(self) -> Prepared:
        """The experts for `forward`, in the same memory."""
        return Prepared(self._spec, image_of(self.packed_weight))

    def _get_name(self) -> str:
        return "moe.Experts"

    def extra_repr(self) -> str:
        spec = self._spec
        return (
            f"{spec.format}, experts={spec.experts}, hidden={spec.hidden}, "
            f"intermediate={spec.intermediate}, activation={spec.activation}"
        )

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        image = self.packed_weight
        probe = fn(image.new_empty(0, dtype=self._dtype))
        if discards_values(fn, image):
            self.packed_weight = torch.zeros_like(image, device=probe.device)
        elif fn(image.new_empty(0)).dtype != image.dtype:
            self.packed_weight = image.to(probe.device)  # a cast would spoil the bytes
        else:
            super()._apply(fn, recurse)
        self._dtype = probe.dtype
        if self.packed_weight.is_cuda:
            ready(self._spec, home_of(self.packed_weight, "packed_weight"))
        return self

    # Saving and loading.

    @property
    def _storage(self) -> Any:
        return _stored_lossless if self._spec.is_lossless else _stored

    def _image(self) -> Image:
        return Image(self._spec, image_of(self.packed_weight), self._naming.interleaved)

    def _bias_shapes(self) -> dict[str, tuple[int, int]]:
        spec = self._spec
        return {
            f"{stack_name(spec, each)}_bias": (spec.experts, spec.matrix_shape(each)[0])
            for each in (PROJECTIONS if spec.has_biases else ())
        }

    def _stored_unit(self, unit: Unit) -> Tensors:
        if not self.packed_weight.is_meta:
            matrix_of = self._image().matrix
            return dict(self._storage.stored_of(unit, self._spec, self._naming, matrix_of))
        return {
            name: torch.empty(shape, dtype=self._storage.dtype_for(name, self._spec), device="meta")
            for name, shape in unit.shapes.items()
        }

    def _stored(self, to_host: bool, dtype: torch.dtype) -> Tensors:
        stored: Tensors = {}
        for unit in self._storage.units_of(self._spec, self._naming):
            stored |= {n: x.cpu() if to_host else x for n, x in self._stored_unit(unit).items()}
        for (name, shape), each in zip(self._bias_shapes().items(), PROJECTIONS, strict=False):
            if self.packed_weight.is_meta:
                stored[name] = torch.empty(shape, dtype=dtype, device="meta")
                continue
            biases = self._image().biases(each).to(dtype)
            stored[name] = biases.cpu() if to_host else biases
        return stored

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        # These are copies, and those of a whole model may not fit beside it.
        stored = self._stored(is_filling_up(self.packed_weight.device), self._dtype)
        destination.update({prefix + name: tensor for name, tensor in stored.items()})

    def _load_from_state_dict(
        self,
        state: Any,
        prefix: str,
        metadata: Any,
        strict: bool,
        missing: list[str],
        unexpected: list[str],
        errors: list[str],
    ) -> None:
        super()._load_from_state_dict(state, prefix, metadata, False, missing, unexpected, errors)
        units = self._storage.units_of(self._spec, self._naming)
        names = [*(name for unit in units for name in unit.shapes), *self._bias_shapes()]
        given = {name: state[prefix + name] for name in names if prefix + name in state}
        missing += [prefix + name for name in names if name not in given]
        unexpected += [x for x in state if x.startswith(prefix) and x[len(prefix) :] not in given]
        errors += [f"{x}: {NO_ADAPTERS}" for x in state if x.startswith(prefix) and ".lora_" in x][
            :1
        ]
        assigns = metadata.get("assign_to_params_buffers", False)
        if given and self.packed_weight.is_meta and not assigns:
            warnings.warn(
                f"for {prefix or 'the experts'}: loading into a layer on the meta device does "
                "nothing; pass assign=True",
                stacklevel=2,
            )
        elif given:
            try:
                self._load(given, assigns)
            except InputError as error:
                errors.append(f"{prefix}{error}")

    def _load(self, given: Tensors, assigns: bool) -> None:
        """It packs a copy, so that a failure changes nothing."""
        spec, old, arrived = self._spec, self.packed_weight, self._arrived | given
        units = [
            x
            for x in self._storage.units_of(spec, self._naming)
            if not given.keys().isdisjoint(x.shapes)
        ]
        self._check(given, units)
        device = next(iter(given.values())).device if assigns else old.device
        if device.type == "meta":
            self.packed_weight = old.to(device)
            return
        home = home_of(torch.empty(0, device=device), "packed_weight")
        if spec.is_lossless:  # it is only read, since a new matrix has a length of its own
            array = blank_image(spec, home) if old.is_meta else old.to(device)
        else:
            array = blank_image(spec, home)
            if not old.is_meta:
                array[: spec.nbytes] = old[: spec.nbytes]
        image = Image(spec, array, self._naming.interleaved)
        biases = {
            each: arrived.pop(name).detach().float()
            for name, each in zip(self._bias_shapes(), PROJECTIONS, strict=False)
            if name in given
        }
        matrices = self._matrices(units, arrived, image)
        if spec.is_lossless:
            new = _packed_again(image, dict(matrices), biases, self._naming.interleaved)
        else:
            is_whole = sum(len(x.experts) for x in units) == len(PROJECTIONS) * spec.experts
            flags = 0 if is_whole else len(old) - spec.nbytes
            for place, matrix in matrices:
                flags |= image.pack(*place, moved(matrix, home))
            for projection, values in biases.items():
                image.pack_biases(projection, values)
            new = array[: spec.nbytes + flags]
        self._take(new, assigns)
        self._arrived = {name: each.clone() for name, each in arrived.items()}

    def _matrices(
        self, units: list[Unit], arrived: Tensors, image: Image
    ) -> Iterator[tuple[_Place, Any]]:
        """The image supplies what has not arrived. A whole unit leaves `arrived`."""
        spec, naming = self._spec, self._naming
        for unit in units:
            stored = {name: arrived[name] for name in unit.shapes if name in arrived}
            is_whole = len(stored) == len(unit.shapes)
            if not (is_whole and spec.is_lossless):
                stored = {name: each.to(image.array.device) for name, each in stored.items()}
            if is_whole:
                for name in stored:
                    del arrived[name]
            else:
                stored = self._storage.stored_of(unit, spec, naming, image.matrix) | stored
            matrices = self._storage.matrices_in(stored, unit, spec, naming)
            for expert, matrix in zip(unit.experts, matrices, strict=True):
                yield (expert, unit.projection), matrix

    def _check(self, given: Tensors, units: list[Unit]) -> None:
        for unit in units:
            for name in unit.shapes.keys() & given.keys():
                self._storage.check_stored(name, given[name], unit, self._spec)
        for name, shape in self._bias_shapes().items():
            if name in given and (found := tuple(getattr(given[name], "shape", ()))) != shape:
                raise InputError(f"{name}: expected the shape {shape}, not {found}")

    def _take(self, image: Tensor, assigns: bool) -> None:
        if not assigns and image.shape == self.packed_weight.shape:
            self.packed_weight.copy_(image)  # so a graph sees the new weights
            return
        if not assigns and is_captured(self.packed_weight):
            raise InputError(f"packed_weight: {UNSEEN_BY_GRAPH}")
        self.packed_weight = image
        ready(self._spec, home_of(image, "packed_weight"))

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()
        state["_spec"], state["_naming"] = self._spec._asdict(), self._naming._asdict()
        del state["_text"], state["_alias"]
        if not self.packed_weight.is_meta:
            put_in_pickle(state, self._stored(True, torch.float32))
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        stored = take_from_pickle(state)
        super().__setstate__(state)
        self._alias = SimpleNamespace(buffers=self._buffers)
        self._spec, self._naming = Spec(**state["_spec"]), Naming(**state["_naming"])
        self._text, device = self._spec.text(), self.packed_weight.device
        self.packed_weight = torch.empty(self._spec.nbytes, dtype=torch.uint8, device="meta")
        if stored is not None:
            waiting = self._arrived
            self._load({name: each.to(device) for name, each in stored.items()}, assigns=True)
            self._arrived = waiting

    def __deepcopy__(self, memo: dict[int, Any]) -> "Experts":
        clone: Experts = memo.setdefault(id(self), object.__new__(type(self)))
        torch.nn.Module.__setstate__(clone, copy.deepcopy(super().__getstate__(), memo))
        return clone


def _packed_again(
    image: Image, matrices: dict[_Place, Any], biases: dict[Projection, Any], interleaved: bool
) -> Tensor:
    """With these in place of its own."""
    kept = {each: image.biases(each) for each in PROJECTIONS if image.spec.has_biases}
    return pack_image(
        image.spec,
        image.home,
        lambda *place: matrices.get(place) or image.matrix(*place),
        kept | biases,
        interleaved,
    )
