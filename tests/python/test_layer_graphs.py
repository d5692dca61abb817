"""A CUDA graph that has captured a layer never reads weights that are gone."""

import dataclasses
from types import SimpleNamespace

import pytest
from bounds import assert_within_bound
from conftest import on_gpu
from layers import make, tokens, torch

import perclock
from perclock import mxfp4, nvfp4
from perclock._layers import captures


def smoothed():
    q, smoothing = nvfp4.quantize(torch.randn(96, 320)), 2.0 ** torch.randint(-3, 3, (320,))
    layer = nvfp4.Linear(dataclasses.replace(q, pre_quant_scale=smoothing))
    return layer, nvfp4.dequantize(q).double() * smoothing


def with_a_tiny_row():
    weight = torch.randn(96, 320)
    weight[0] *= 2.0**-40
    q = mxfp4.quantize(weight)
    return mxfp4.Linear(q), mxfp4.dequantize(q).double()


# A layer's kind, and weights that a graph of it could not read.
unreadable = pytest.mark.parametrize(
    ("kind", "make_other"),
    [
        ("lossless", lambda: make("lossless", bias=False)),
        ("nvfp4", lambda: make("nvfp4 by rows", bias=False)),
        ("nvfp4", smoothed),
        ("mxfp4", with_a_tiny_row),
    ],
)


@pytest.fixture
def gpu():
    on_gpu("torch")
    with torch.device("cuda"):
        yield


def captured(layer, x):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        return graph, layer(x)


@unreadable
def test_a_refused_load_changes_nothing_and_works_once_the_graph_has_ended(
    kind, make_other, monkeypatch
):
    (layer, old), (other, new), x = make(kind, bias=False), make_other(), tokens(3)
    graph = SimpleNamespace(has_ended=False)
    with monkeypatch.context() as cuda:
        cuda.setattr(captures._native, "GraphLifetime", lambda _: graph)
        cuda.setattr(torch.cuda, "current_stream", lambda _: SimpleNamespace(cuda_stream=0))
        cuda.setattr(torch.cuda, "synchronize", lambda _: None)
        captures.note_capture(layer.packed_weight.detach())
        with pytest.raises(RuntimeError, match="delete the graph"):
            layer.load_state_dict(other.state_dict())
    assert_within_bound(layer(x), x, old)
    graph.has_ended = True
    layer.load_state_dict(other.state_dict())
    assert_within_bound(layer(x), x, new)


@unreadable
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.usefixtures("gpu")
def test_a_graph_holds_off_weights_that_it_could_not_read(kind, make_other, dtype):
    (layer, old), (other, new), x = make(kind, bias=False), make_other(), tokens(3).to(dtype)
    layer(x)
    graph, y = captured(layer, x)
    with pytest.raises(RuntimeError, match="delete the graph"):
        layer.load_state_dict(other.state_dict())
    graph.replay()
    assert_within_bound(y, x, old)
    del graph
    layer.load_state_dict(other.state_dict())
    assert_within_bound(layer(x), x, new)


@pytest.mark.parametrize("kind", ["nvfp4", "nvfp4 by rows", "mxfp4"])
@pytest.mark.usefixtures("gpu")
def test_a_graph_sees_fp4_weights_that_are_loaded_later(kind):
    (layer, _), (other, new), x = make(kind, bias=False), make(kind, bias=False), tokens(3)
    graph, y = captured(layer, x)
    layer.load_state_dict(other.state_dict())
    graph.replay()
    assert_within_bound(y, x, new)


@pytest.mark.usefixtures("gpu")
@torch.no_grad()
def test_the_graphs_of_torch_compile_and_of_a_measurement_hold_off_nothing():
    (layer, _), (other, new), x = *(make("lossless", bias=False) for _ in range(2)), tokens(3)
    torch.compiler.reset()
    compiled = torch.compile(layer, mode="reduce-overhead")
    for _ in range(3):
        compiled(x)
    perclock.measure(lambda: layer(x), calls=4, launch="graph")
    layer.load_state_dict(other.state_dict())
    for _ in range(3):
        assert_within_bound(compiled(x), x, new)
