"""Layers that share an input run in one launch, and otherwise behave as separate layers."""

import copy
import pickle

import pytest
from layers import assert_equal_states, both_classes, relative_error, torch
from models import logits_of, tiny
from torch.utils._python_dispatch import TorchDispatchMode

import perclock

pytestmark = pytest.mark.usefixtures("torch_anywhere")


class Launches(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.count += str(func).startswith("perclock.linear")
        return func(*args, **(kwargs or {}))


def launches_of(model):
    with Launches() as launches:
        logits_of(model)
    return launches.count


def pair(kind, family="qwen2"):
    fused = tiny(family)
    separate = copy.deepcopy(fused)
    perclock.convert(fused, kind)
    perclock.convert(separate, kind, fuse=False)
    return fused, separate


def assert_alike(a, b):
    """A GPU may split the sums of a wider matrix differently."""
    assert relative_error(a, b) <= (0.02 if a.is_cuda else 0.002)


@both_classes
@pytest.mark.parametrize("family", ["llama", "qwen2", "qwen3", "gemma3_text"])
def test_a_block_takes_four_launches_and_saves_the_same_tensors(kind, family):
    fused, separate = pair(kind, family)
    assert (launches_of(fused), launches_of(separate)) == (2 * 4, 2 * 7)
    assert_equal_states(fused.state_dict(), separate.state_dict())
    for shape in (1, 1), (3, 1), (2, 7):
        assert_alike(logits_of(fused, *shape), logits_of(separate, *shape))


@both_classes
@torch.inference_mode()
def test_a_part_alone_gives_its_own_output_even_after_a_write_to_the_input(kind):
    fused, separate = (each.model.layers[0].self_attn for each in pair(kind))
    x = torch.randn(3, 64).bfloat16()
    fused.q_proj(x)
    x += 1
    for name in "k_proj", "v_proj", "q_proj":
        ours, theirs = getattr(fused, name), getattr(separate, name)
        assert ours(x).is_contiguous()
        assert_alike(ours(x), theirs(x))
        assert torch.equal(ours.weight.clone(), theirs.weight.clone())


class Three(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = torch.nn.Linear(32, 32), torch.nn.Linear(32, 32, bias=False)
        self.c = torch.nn.Linear(32, 32)

    def forward(self, x):
        x = self.a(x).relu_() * self.b(x).view(-1).view(x.shape) + self.c(x)
        return 2 * x


class Assigns(Three):
    def forward(self, x):
        x = self.a(x)
        return self.b(x) * self.c(x)


class Writes(Three):
    def forward(self, x):
        y = self.a(x)
        x.mul_(2)
        return y + self.b(x) + (self.c(x) if x.ndim > 1 else 0)


class WritesThroughAlias(Three):
    def forward(self, x):
        alias = x[:1]
        y = self.a(x)
        alias.mul_(2)
        return y + self.b(x)


class CallsAWriter(Three):
    def forward(self, x):
        alias = x
        y = self.a(x)
        alias = torch.nn.functional.relu(alias, True)
        return y + self.b(x)


class CallsOnResults(Three):
    def forward(self, x):
        rows = len(x)
        y = torch.tanh(self.a(x).view(rows, -1))
        return y + self.b(x)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
@pytest.mark.parametrize(
    ("kind", "groups"),
    [
        (Three, [("a", "b", "c")]),
        (Assigns, [("b", "c")]),
        (Writes, []),
        (WritesThroughAlias, []),
        (CallsAWriter, []),
        (CallsOnResults, [("a", "b")]),
    ],
)
def test_only_layers_whose_input_is_certainly_the_same_are_fused(kind, groups, mode):
    original = kind().bfloat16()
    model = copy.deepcopy(original)
    assert perclock.convert(model, "lossless").fused == groups
    with mode():
        x = torch.randn(5, 32).bfloat16()
        assert relative_error(model(x.clone()).detach(), original(x.clone()).detach()) < 0.01


@both_classes
def test_loading_one_part_leaves_the_others(kind):
    (fused, separate), (_, other) = pair(kind), pair(kind)
    state = {name: each for name, each in other.state_dict().items() if "k_proj" in name}
    moved = fused.model.layers[0].self_attn.k_proj  # alone, as accelerate does it
    moved.packed_weight = moved.packed_weight.clone()
    for each in fused, separate:
        each.load_state_dict(state, strict=False)
    assert_equal_states(fused.state_dict(), separate.state_dict())
    assert_alike(logits_of(fused), logits_of(separate))
    assert launches_of(fused) == 8


def test_a_parametrized_bias_applies():
    fused, separate = pair("nvfp4")
    for each in fused, separate:
        layer = each.model.layers[0].self_attn.v_proj
        torch.nn.utils.parametrize.register_parametrization(layer, "bias", torch.nn.Sigmoid())
    assert_alike(logits_of(fused), logits_of(separate))


@both_classes
def test_copies_and_moves_keep_one_matrix(kind):
    fused, _ = pair(kind)
    device, expected = fused.device, logits_of(fused)
    clone = copy.deepcopy(fused).cpu().to(device)
    unpickled = pickle.loads(pickle.dumps(fused))
    fused.load_state_dict(pair(kind)[0].state_dict())
    assert torch.equal(logits_of(clone), expected)
    assert launches_of(clone) == 8
    mlp = clone.model.layers[0].mlp
    assert mlp.gate_proj.packed_weight is mlp.up_proj.packed_weight
    assert_alike(logits_of(unpickled), expected)


@both_classes
def test_lora_and_biases_get_the_gradients_of_separate_layers(kind):
    peft = pytest.importorskip("peft")
    gradients = []
    for model in pair(kind):
        torch.manual_seed(1)
        config = peft.LoraConfig(
            r=4, target_modules="all-linear", init_lora_weights=False, bias="all"
        )
        adapted, ids = peft.get_peft_model(model, config), torch.randint(96, (2, 9))
        adapted(ids, labels=ids).loss.backward()
        trained = [each for each in adapted.parameters() if each.requires_grad]
        gradients.append(torch.cat([each.grad.flatten() for each in trained]))
    assert relative_error(*gradients) < 0.03


@both_classes
def test_a_compiled_model_is_one_graph_with_four_launches_a_block(kind):
    (fused, _), graphs = pair(kind), []

    def backend(graph, _inputs):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    expected = logits_of(fused)
    fused.compile(backend=backend, fullgraph=True)
    for _ in range(2):
        assert torch.equal(logits_of(fused), expected)
    (graph,) = graphs
    assert sum("perclock.linear" in str(node.target) for node in graph.graph.nodes) == 8


@both_classes
def test_generating_with_a_static_cache_gives_the_same_logits(kind):
    (fused, _), ids = pair(kind), torch.randint(96, (2, 5))
    seen = []

    def keep(_ids, scores):
        seen.append(scores)
        return scores

    torch.compiler.reset()
    with torch.device("cpu"):  # on a GPU, this compiles the model and captures a graph
        out = fused.generate(
            ids,
            max_new_tokens=6,
            eos_token_id=None,
            logits_processor=[keep],
            cache_implementation="static",
        )
    with torch.no_grad():
        expected = fused(out[:, :-1]).logits[:, 4:]
    assert relative_error(torch.stack(seen, 1), expected) < 0.03
