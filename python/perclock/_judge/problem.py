"""The two forms of a problem and of its submissions: KernelBench's, and the plain one."""

import io
import pickle
import random
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from perclock._bench.clones import home_of, is_array
from perclock._errors import InputError, shortage_behind

_MODEL_NAMES = "Model", "get_inputs", "get_init_inputs"
_PLAIN_NAMES = "reference", "make_inputs"


def _run_file(path: Path, name: str, inherited: dict[str, Any]) -> dict[str, Any]:
    module = sys.modules[name] = ModuleType(name)
    vars(module).update({key: x for key, x in inherited.items() if not key.startswith("__")})
    module.__file__ = str(path)
    sys.path.append(str(path.parent))  # last, so that a submission called random.py hides nothing
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return vars(module)


class Problem:
    def __init__(self, path: Path, gpu: int | None, seed: int) -> None:
        self._gpu, self._seed = gpu, seed
        self._device = "cpu" if gpu is None else f"cuda:{gpu}"
        self.seed(seed)
        self._names = names = _run_file(path, "perclock_problem", {})
        self.is_model = not all(callable(names.get(each)) for each in _PLAIN_NAMES)
        if self.is_model and not all(callable(names.get(each)) for each in _MODEL_NAMES):
            needed = _PLAIN_NAMES if names.keys() & set(_PLAIN_NAMES) else _MODEL_NAMES
            raise InputError(
                f"it lacks {next(each for each in needed if not callable(names.get(each)))}; a "
                "problem comes first, and has Model, get_inputs and get_init_inputs, "
                "or reference and make_inputs"
            )
        self._draws_on_device = self.is_model
        if (torch := sys.modules.get("torch")) is not None:
            torch.set_grad_enabled(False)

    def seed(self, seed: int) -> None:
        random.seed(seed)
        if (numpy := sys.modules.get("numpy")) is not None:
            numpy.random.seed(seed)
        if (torch := sys.modules.get("torch")) is not None:
            torch.default_generator.manual_seed(seed)
            if self._gpu is not None:
                torch.cuda.manual_seed(seed)

    def generator_states(self) -> bytes:
        states: list[object] = [random.getstate()]
        if (numpy := sys.modules.get("numpy")) is not None:
            states.append(numpy.random.get_state())
        if (torch := sys.modules.get("torch")) is not None:
            states.append(torch.get_rng_state().tolist())
            if self._gpu is not None and torch.cuda.is_initialized():
                states.append(torch.cuda.get_rng_state(self._gpu).tolist())
        return pickle.dumps(states)

    def reference(self) -> Callable[..., Any]:
        made: Callable[..., Any] = (
            self._model(self._names["Model"]) if self.is_model else self._names["reference"]
        )
        return made

    def submission(self, path: Path) -> Callable[..., Any]:
        """As in KernelBench, a model's file starts with the names of the problem's."""
        inherited = self._names if self.is_model else {}
        wanted = "ModelNew" if self.is_model else "kernel"
        inherited = {name: each for name, each in inherited.items() if name != wanted}
        found: Callable[..., Any] | None = _run_file(path, "perclock_submission", inherited).get(
            wanted
        )
        if not callable(found):
            raise InputError(f"it has no {wanted}")
        return self._model(found) if self.is_model else found

    def _model(self, kind: Any) -> Any:
        """As in KernelBench, the seed gives equal weights to models that make them in one order."""
        self.seed(self._seed)
        arguments = [self._moved(each) for each in self._names["get_init_inputs"]()]
        self.seed(self._seed)
        return kind(*arguments).to(self._device)

    def _moved(self, value: Any) -> Any:
        return value.detach().to(self._device) if home_of(value) == "torch" else value

    def inputs(self, seed: int) -> tuple[bytes, list[Any]]:
        """A pickle of the arguments, and the arrays that it leaves out."""
        arrays: list[Any] = []

        def number_of(value: Any) -> int | None:
            if not is_array(value) or isinstance(value, type):
                return None
            arrays.append(self._moved(value))
            return len(arrays) - 1

        drawn = self._draw(seed)
        kind = type("Pickler", (pickle.Pickler,), {"persistent_id": staticmethod(number_of)})
        kind(file := io.BytesIO()).dump(tuple(drawn) if type(drawn) in (list, tuple) else (drawn,))
        return file.getvalue(), arrays

    def _draw(self, seed: int) -> Any:
        self.seed(seed)
        if self._draws_on_device:  # a host takes seconds for KernelBench's larger inputs
            try:
                with sys.modules["torch"].device(self._device):
                    return self._names["get_inputs"]()
            except (RuntimeError, TypeError) as error:
                if shortage_behind(error):
                    raise
                self._draws_on_device = False
                self.seed(seed)
        return self._names["get_inputs"]() if self.is_model else self._names["make_inputs"](seed)


def share_weights(owner: Any, user: Any) -> None:
    """A weight's address moves a short call's time by a percent or two."""
    torch = sys.modules["torch"]

    def form(weight: Any) -> tuple[Any, ...]:
        return weight.device, weight.dtype, weight.shape, weight.stride()

    def weights(model: Any) -> list[Any]:
        found = model.parameters() if isinstance(model, torch.nn.Module) else ()
        return [x for x in found if type(x) is torch.nn.Parameter and x.layout == torch.strided]

    offered = weights(owner)
    for own in weights(user):
        for index, each in enumerate(offered):
            if form(each) == form(own) and torch.equal(each, own):
                own.data = offered.pop(index).data
                break


def arguments_of(pickled: bytes, arrays: list[Any]) -> tuple[Any, ...]:
    kind = type(
        "Unpickler", (pickle.Unpickler,), {"persistent_load": staticmethod(arrays.__getitem__)}
    )
    return tuple(kind(io.BytesIO(pickled)).load())
