"""What is asked of a model of transformers, without importing that library for any other."""

import sys
from typing import Any

from torch.nn import Module


def is_pretrained(model: Module) -> bool:
    """Whether it is a model of transformers."""
    library = sys.modules.get("transformers.modeling_utils")
    return library is not None and isinstance(model, library.PreTrainedModel)


def converters_of(model: Module) -> list[Any]:
    """How transformers splits, joins or permutes the tensors of its checkpoints."""
    if not is_pretrained(model):
        return []
    try:
        from transformers.conversion_mapping import get_model_conversion_mapping
        from transformers.core_model_loading import WeightConverter
    except ImportError:  # before version 5 it did no such thing
        return []
    return [x for x in get_model_conversion_mapping(model) if isinstance(x, WeightConverter)]
