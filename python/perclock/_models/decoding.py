"""`generate` of a converted model, with a loop in which the host and the GPU work at once.

That of transformers 5.17 waits for each token before it prepares the next step, which takes the
host about as long as a step of an 8B model in NVFP4 takes the GPU. That of 5.27 runs ahead itself,
and lacks the methods that `install` looks for.
"""

import functools
import inspect
from contextlib import AbstractContextManager, closing, nullcontext
from typing import Any

import torch
from torch import Tensor

# With any of these, the loop would have more to do, lose count of the positions, or leave a token
# in a user's cache.
_FOR_THE_USUAL_LOOP = (
    "assistant_model",
    "custom_generate",
    "inputs_embeds",
    "past_key_values",
    "synced_gpus",
    "tokenizer",
)
_CALLBACKS = ("logits_processor", "prefix_allowed_tokens_fn", "stopping_criteria", "streamer")


def install(model: Any) -> None:
    from transformers import GenerationMixin

    _forget_the_original(model)
    kind = type(model)
    is_usual = all(
        getattr(kind, x, None) is getattr(GenerationMixin, x) for x in ("generate", "_sample")
    )
    if is_usual and hasattr(kind, "_prefill") and hasattr(kind, "_optimize_model_for_decode"):
        model.generate = functools.partial(generate, model)


def generate(
    model: Any, inputs: Any = None, generation_config: Any = None, *args: Any, **options: Any
) -> Any:
    """transformers' own. With a static cache, greedy search and sampling run in the faster loop."""
    _forget_the_original(model)
    if not args and _can_run_ahead(model, generation_config, options):
        options["custom_generate"] = functools.partial(_decode, streamer=options.get("streamer"))
    return type(model).generate(model, inputs, generation_config, *args, **options)


def _forget_the_original(model: Any) -> None:
    """A deep copy keeps the original's compiled step, which runs the original's weights."""
    step = vars(model).get("_compiled_call")
    if step is not None and getattr(inspect.unwrap(step), "__self__", None) is not model:
        del model._compiled_call


def _can_run_ahead(model: Any, given: Any, options: dict[str, Any]) -> bool:
    if any(options.get(name) is not None for name in _FOR_THE_USUAL_LOOP):
        return False
    if hasattr(model, "peft_config") and any(options.get(x) is not None for x in _CALLBACKS):
        return False  # one may switch adapters between two steps
    caches = (
        getattr(each, "cache_implementation", None) for each in (given, model.generation_config)
    )
    if "static" not in (options.get("cache_implementation"), *caches):
        return False
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return False
    config = model._prepare_generation_config(given, **options)[0]
    is_plain = config.get_generation_mode() in ("greedy_search", "sample")
    return bool(is_plain and config.use_cache and not config.return_dict_in_generate)


class _Step:
    """Brings a step's tokens to the host, and whether any sequence goes on, without waiting."""

    def __init__(self, tokens: Tensor, is_running: Tensor) -> None:
        values = torch.cat([tokens, is_running.any()[None]])
        self._values = values.to("cpu", non_blocking=values.is_cuda)
        self._arrived = (
            torch.cuda.current_stream(values.device).record_event() if values.is_cuda else None
        )

    def is_last(self, streamer: Any) -> bool:
        """Waits for this step, and for no later one."""
        if self._arrived is not None:
            self._arrived.synchronize()
        if streamer is not None:
            streamer.put(self._values[:-1].clone())
        return not self._values[-1]


def _has_users_hooks(model: Any) -> bool:
    """Compiled code does not notice a hook that is added later."""
    return any(
        str(getattr(hook, "__module__", "")).partition(".")[0] not in ("perclock", "transformers")
        for module in model.modules()
        for hook in (*module._forward_pre_hooks.values(), *module._forward_hooks.values())
    )


def _step_of(model: Any, config: Any, state: dict[str, Any]) -> AbstractContextManager[Any]:
    """The fastest forward pass that the model allows, once the prompt has filled the cache."""
    from perclock._models.step_graph import StepGraph, can_replay

    if not model._valid_auto_compile_criteria(state, config) or _has_users_hooks(model):
        return nullcontext(model)
    is_free_to_choose = config.compile_config is None and model.device.type == "cuda"
    if is_free_to_choose and can_replay(model, state.get("past_key_values")):
        return closing(StepGraph(model))
    return nullcontext(model.get_compiled_call(config.compile_config))


def _decode(
    model: Any,
    input_ids: Tensor,
    logits_processor: Any,
    stopping_criteria: Any,
    generation_config: Any,
    streamer: Any = None,
    **state: Any,
) -> Tensor:
    """Starts each forward pass before it knows whether that is needed.

    A spare one is dropped before sampling, so tokens and the random state are the usual loop's.
    """
    config = generation_config
    positions = getattr(model.config.get_text_config(decoder=True), "max_position_embeddings", None)
    # From here on a spare pass could run past the cache, or past a table of positions.
    longest = min(config.max_length, positions or config.max_length)
    pads = any(hasattr(each, "eos_token_id") for each in stopping_criteria)
    padding = config._pad_token_tensor.to(input_ids.device) if pads else None
    is_running = input_ids.new_ones(len(input_ids), dtype=torch.bool)

    outputs = model._prefill(input_ids, config, state, is_first_iteration=not config.is_assistant)
    with model._optimize_model_for_decode(), _step_of(model, config, state) as forward:
        while True:
            state = model._update_model_kwargs_for_generation(
                outputs, state, is_encoder_decoder=model.config.is_encoder_decoder
            )
            logits = outputs.logits[:, -1].to(input_ids.device, torch.float32, copy=True)
            del outputs  # a CUDA graph reuses its memory
            scores = logits_processor(input_ids, logits)
            tokens = (
                scores.softmax(-1).multinomial(1)[:, 0] if config.do_sample else scores.argmax(-1)
            )
            if padding is not None:
                tokens = tokens.where(is_running, padding)
            input_ids = torch.cat([input_ids, tokens[:, None]], -1)
            is_running = is_running & ~stopping_criteria(input_ids, None)

            step, runs_ahead = _Step(tokens, is_running), input_ids.shape[1] < longest
            if not runs_ahead and step.is_last(streamer):
                break
            inputs = model.prepare_inputs_for_generation(input_ids, next_sequence_length=1, **state)
            outputs = forward(**inputs, return_dict=True)
            if runs_ahead and step.is_last(streamer):
                break
    if streamer is not None:
        streamer.end()
    return input_ids
