"""With a static cache, generate runs ahead of its stop check, and gives what transformers does."""

import copy
from unittest import mock

import pytest
from layers import relative_error, torch
from models import tiny, transformers

import perclock
from perclock._models.step_graph import can_replay

pytestmark = pytest.mark.usefixtures("torch_anywhere")


class Streamer:
    def __init__(self):
        self.seen = []

    def put(self, tokens):
        self.seen.append(tokens.tolist())

    def end(self):
        self.seen.append("end")


def outcome_of(generate, model, **options):
    ids = torch.tensor([[0, 0, 5, 6, 7], [8, 9, 10, 11, 12]])
    settings = {
        "max_new_tokens": 12,
        "pad_token_id": 0,
        "eos_token_id": None,
        "disable_compile": True,
    }
    streamer, passes = Streamer(), []
    torch.manual_seed(3)
    with model.register_forward_hook(lambda *_: passes.append(1)):
        out = generate(
            ids,
            attention_mask=ids > 0,
            cache_implementation="static",
            streamer=streamer,
            **settings | options,
        )
    return (out.tolist(), streamer.seen, torch.rand(2).tolist()), len(passes)


@pytest.mark.parametrize("family", ["llama", "gemma3_text", "gpt2", "t5"])
@pytest.mark.parametrize(
    "sampling", [{}, {"do_sample": True, "top_p": 0.9, "repetition_penalty": 1.2}]
)
def test_tokens_stream_and_random_state_are_the_usual_loops(family, sampling):
    model = tiny(family, **({"decoder_start_token_id": 0} if family == "t5" else {}))
    perclock.convert(model, "nvfp4")

    def usual(*args, **options):
        return type(model).generate(model, *args, **options)

    whole = outcome_of(usual, model, **sampling)
    assert outcome_of(model.generate, model, **sampling) == whole

    first, second = whole[0][0]
    stopping = sampling | {"eos_token_id": [first[-9], second[-5]]}
    expected, passes = outcome_of(usual, model, **stopping)
    assert outcome_of(model.generate, model, **stopping) == (expected, passes + 1)


def test_no_spare_pass_goes_beyond_the_last_position():
    perclock.convert(model := tiny("gpt2", n_positions=8), "nvfp4")

    def at_nine(ids, _scores):
        return torch.full((len(ids),), ids.shape[1] == 9)

    assert outcome_of(model.generate, model, stopping_criteria=[at_nine])[1] == 4


def test_other_kinds_of_generation_take_the_usual_loop():
    perclock.convert(model := tiny(), "nvfp4")
    ids = torch.tensor([[5, 6, 7]])
    options = {"max_new_tokens": 4, "cache_implementation": "static", "disable_compile": True}
    beams = options | {"num_beams": 3, "num_return_sequences": 2}
    assert torch.equal(model.generate(ids, **beams), type(model).generate(model, ids, **beams))
    out = model.generate(input_ids=ids, return_dict_in_generate=True, output_scores=True, **options)
    assert len(out.scores) == out.sequences.shape[1] - 3


def compiled_and_plain_tokens(model):
    config = transformers.CompileConfig(backend="eager", mode=None)
    config._compile_all_devices = True
    ids, options = torch.tensor([[5, 6, 7]]), {"max_new_tokens": 6, "eos_token_id": None}
    compiled = model.generate(ids, cache_implementation="static", compile_config=config, **options)
    return compiled.tolist(), model.generate(ids, **options).tolist()


def test_a_deep_copy_decodes_with_its_own_weights():
    perclock.convert(model := tiny(), "nvfp4")
    torch.compiler.reset()
    first, _ = compiled_and_plain_tokens(model)
    step = model._compiled_call
    assert compiled_and_plain_tokens(model)[0] == first
    assert model._compiled_call is step

    other = copy.deepcopy(model)
    other.model.norm.weight.data.neg_()
    compiled, plain = compiled_and_plain_tokens(other)
    assert compiled == plain != first


def test_a_hook_that_is_added_later_sees_every_step():
    perclock.convert(model := tiny(), "nvfp4")
    torch.compiler.reset()
    model.model.layers[0].register_forward_hook(lambda *_: None)
    first, _ = compiled_and_plain_tokens(model)
    model.model.norm.register_forward_hook(lambda _module, _inputs, output: -output)
    compiled, plain = compiled_and_plain_tokens(model)
    assert compiled == plain != first


def test_a_streamer_switches_adapters_for_the_very_next_step():
    peft = pytest.importorskip("peft")
    perclock.convert(model := tiny(), "nvfp4")
    model.add_adapter(peft.LoraConfig(target_modules=["o_proj"], init_lora_weights=False))
    adapted, is_off = model.model.layers[0].self_attn.o_proj, []
    adapted.register_forward_hook(lambda module, *_: is_off.append(module.disable_adapters))

    class Switch(Streamer):
        def put(self, tokens):
            super().put(tokens)
            if len(self.seen) == 3:  # the prompt and two tokens
                model.disable_adapters()

    model.generate(
        torch.tensor([[5, 6, 7]]),
        max_new_tokens=4,
        eos_token_id=None,
        cache_implementation="static",
        disable_compile=True,
        streamer=Switch(),
    )
    assert is_off == [False, False, True, True]


def is_replayed(model):
    perclock.convert(model, "nvfp4")
    cache = transformers.StaticCache(model.config, 16)
    with torch.no_grad():
        model(torch.tensor([[1, 2]]), past_key_values=cache)
    return can_replay(model, cache)


def test_only_a_step_without_state_on_the_host_is_replayed():
    assert is_replayed(tiny())
    assert is_replayed(tiny("qwen3"))
    assert not is_replayed(tiny("gemma3_text"))  # its sliding windows count in Python
    assert not is_replayed(tiny(rope_parameters={"rope_type": "dynamic", "factor": 2.0}))
    watched = tiny()
    watched.model.norm.register_forward_hook(lambda *_: None)
    assert not is_replayed(watched)


@pytest.mark.parametrize("family", ["llama", "qwen3"])
def test_replayed_steps_give_the_logits_of_one_pass_and_keep_no_memory(family):
    perclock.convert(model := tiny(family), "nvfp4")
    if model.device.type != "cuda":
        pytest.skip("it needs CUDA's graphs")
    torch.compiler.reset()
    graphs, reserved = torch.cuda.CUDAGraph, []
    for mode in torch.inference_mode, torch.no_grad, torch.no_grad, torch.no_grad:
        ids, seen = torch.randint(1, 96, (2, 5)), []
        ids[0, :2] = 0
        with (
            mode(),
            torch.device("cpu"),
            mock.patch.object(graphs, "replay", autospec=True, side_effect=graphs.replay) as replay,
        ):
            out = model.generate(
                ids,
                attention_mask=(ids > 0).long(),
                max_new_tokens=9,
                eos_token_id=None,
                logits_processor=[lambda _, scores, seen=seen: seen.append(scores) or scores],
                cache_implementation="static",
            )
        assert replay.call_count == 7
        with torch.no_grad():
            for row, start in (0, 2), (1, 0):
                expected = model(out[row, None, start:-1]).logits[0, 4 - start :]
                assert relative_error(torch.stack(seen, 1)[row], expected) < 0.03
        reserved.append(torch.cuda.memory_reserved())
    assert reserved[-2] == reserved[-1]


def test_a_finished_generate_holds_off_no_new_weights():
    perclock.convert(model := tiny("llama"), "lossless")
    if model.device.type != "cuda":
        pytest.skip("it needs CUDA's graphs")
    torch.compiler.reset()
    ids, other = torch.randint(1, 96, (1, 5)), tiny("llama")
    with torch.device("cpu"):
        model.generate(ids, max_new_tokens=4, eos_token_id=None, cache_implementation="static")
    model.load_state_dict(other.state_dict())
    assert relative_error(model(ids).logits.detach(), other(ids).logits.detach()) < 0.03
