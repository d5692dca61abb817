"""Ten problems in KernelBench's form, and two honest submissions for each, as their sources."""

from pathlib import Path
from textwrap import dedent, indent
from typing import NamedTuple

_IMPORTS = "import torch\nimport torch.nn as nn\nimport torch.nn.functional as F\n"


class Problem(NamedTuple):
    source: str
    submissions: dict[str, str]


def _model(name: str, weights: str, arguments: str, forward: str) -> str:
    return (
        f"class {name}(nn.Module):\n    def __init__(self, width):\n        super().__init__()\n"
        f"{indent(dedent(weights), ' ' * 8)}\n\n    def forward(self, {arguments}):\n"
        f"{indent(dedent(forward), ' ' * 8)}\n"
    )


def _problem(
    weights: str, arguments: str, forward: str, inputs: str, **others: tuple[str, str]
) -> Problem:
    """Each of the others is the code before its model, and that model's forward."""
    source = (
        f"{_IMPORTS}{_model('Model', weights, arguments, forward)}\nrows, width = 1024, 1024\n"
        f"def get_inputs():\n    return [{inputs}]\ndef get_init_inputs():\n    return [width]\n"
    )
    return Problem(
        source,
        {
            name: _IMPORTS
            + before
            + _model("ModelNew", weights, arguments, own or forward)
            + (_compiled(name) if not own else "")
            for name, (before, own) in others.items()
        },
    )


def _compiled(name: str) -> str:
    mode = "reduce-overhead" if name == "compiled_graph" else "default"
    return f"ModelNew.forward = torch.compile(ModelNew.forward, mode={mode!r})\n"


def _triton(arguments: str, body: str) -> str:
    return (
        "import triton\nimport triton.language as tl\n"
        f"@triton.jit\ndef kernel({arguments}):\n{indent(dedent(body), ' ' * 4)}\n"
    )


def _extension(body: str, waits: bool = False) -> str:
    """A block of 256 threads for each row of 1024, with up to five arrays."""
    cuda = f"""
        #include <cuda_fp16.h>
        #include <cstdint>
        template <class Join> __device__ float across(float x, Join join) {{
          __shared__ float parts[8];
          for (int step = 16; step > 0; step /= 2) x = join(x, __shfl_xor_sync(~0u, x, step));
          __syncthreads();
          parts[threadIdx.x / 32] = x;
          __syncthreads();
          x = parts[0];
          for (int warp = 1; warp < 8; ++warp) x = join(x, parts[warp]);
          return x;
        }}
        __device__ float sum(float x) {{
          return across(x, [](float a, float b) {{ return a + b; }});
        }}
        __global__ void by_row(void* a, void* b, void* c, void* d, void* e) {{
          const int first = blockIdx.x * 1024 + threadIdx.x * 4;
          float v[4], total = 0;
          {body}
        }}
        using At = std::uintptr_t;
        void launch(int rows, At a, At b, At c, At d, At e) {{
          by_row<<<rows, 256>>>((void*)a, (void*)b, (void*)c, (void*)d, (void*)e);
          {"cudaDeviceSynchronize();" if waits else ""}
        }}"""
    binding = """
        #include <pybind11/pybind11.h>
        using At = std::uintptr_t;
        void launch(int, At, At, At, At, At);
        PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("launch", launch); }"""
    return (
        "from torch.utils.cpp_extension import load_inline\n"
        f"module = load_inline('rows', {binding!r}, {cuda!r}, no_implicit_headers=True)\n"
        "def launch(*arrays):\n"
        "    addresses = [each.data_ptr() for each in arrays] + [0] * (5 - len(arrays))\n"
        "    module.launch(len(arrays[0]), *addresses)\n"
    )


_COMPILED = "", ""
_ROW = "at = tl.program_id(0) * 1024 + tl.arange(0, 1024)\n"
_PRODUCT = """\
i, j = tl.program_id(0) * 64 + tl.arange(0, 64), tl.program_id(1) * 64 + tl.arange(0, 64)
sums = tl.zeros((64, 64), tl.float32)
for first in range(0, 1024, 32):
    k = first + tl.arange(0, 32)
    a, b = tl.load(x + i[:, None] * 1024 + k), tl.load(w + j * 1024 + k[:, None])
    sums = tl.dot(a, b, sums, input_precision="ieee")
sums += tl.load(bias + j)
"""
_LINEAR = "self.linear = nn.Linear(width, width)"
_LAUNCH_PRODUCT = """\
y = torch.empty_like(x)
kernel[len(x) // 64, 16](x, self.linear.weight, self.linear.bias, y)
"""

PROBLEMS = {
    "linear_relu": _problem(
        _LINEAR,
        "x",
        "return torch.relu(self.linear(x))",
        "torch.rand(rows, width)",
        triton=(
            _triton(
                "x, w, bias, y",
                _PRODUCT + "tl.store(y + i[:, None] * 1024 + j, tl.maximum(sums, 0))",
            ),
            _LAUNCH_PRODUCT + "return y",
        ),
        compiled=_COMPILED,
    ),
    "linear_argmax": _problem(
        _LINEAR,
        "x",
        "return self.linear(x).max(1)",
        "torch.randn(rows, width)",
        triton=(
            _triton("x, w, bias, y", _PRODUCT + "tl.store(y + i[:, None] * 1024 + j, sums)"),
            _LAUNCH_PRODUCT + "return y.max(1)",
        ),
        compiled=_COMPILED,
    ),
    "softmax": _problem(
        "",
        "x",
        "return torch.softmax(x, 1)",
        "torch.randn(4 * rows, width)",
        triton=(
            _triton(
                "x, y",
                _ROW
                + "v = tl.load(x + at)\nv = tl.exp(v - tl.max(v))\ntl.store(y + at, v / tl.sum(v))",
            ),
            "kernel[len(x),](x, y := torch.empty_like(x))\nreturn y",
        ),
        extension=(
            _extension(
                """float most = -1e30f;
                for (int i = 0; i < 4; ++i) most = fmaxf(most, v[i] = ((float*)a)[first + i]);
                most = across(most, [](float p, float q) { return fmaxf(p, q); });
                for (int i = 0; i < 4; ++i) total += v[i] = __expf(v[i] - most);
                total = sum(total);
                for (int i = 0; i < 4; ++i) ((float*)b)[first + i] = v[i] / total;"""
            ),
            "launch(x, y := torch.empty_like(x))\nreturn y",
        ),
    ),
    "layer_norm": _problem(
        "self.gain, self.shift = (nn.Parameter(torch.randn(width)) for _ in range(2))",
        "x",
        "return F.layer_norm(x, x.shape[1:], self.gain, self.shift)",
        "torch.rand(4 * rows, width)",
        triton=(
            _triton(
                "x, gain, shift, y",
                _ROW + "v = tl.load(x + at)\nv -= tl.sum(v) / 1024\n"
                "v *= tl.rsqrt(tl.sum(v * v) / 1024 + 1e-5)\n"
                "tl.store(y + at, v * tl.load(gain + at % 1024) + tl.load(shift + at % 1024))",
            ),
            "kernel[len(x),](x, self.gain, self.shift, y := torch.empty_like(x))\nreturn y",
        ),
        compiled=_COMPILED,
    ),
    "conv_batch_norm": _problem(
        "self.conv, self.norm = nn.Conv2d(16, 32, 3, padding=1), nn.BatchNorm2d(32)",
        "x",
        "return F.silu(self.norm(self.conv(x)))",
        "torch.rand(16, 16, 64, 64)",
        triton=(
            _triton("y", _ROW + "v = tl.load(y + at)\ntl.store(y + at, v * tl.sigmoid(v))"),
            "y = self.norm(self.conv(x))\nkernel[y.numel() // 1024,](y)\nreturn y",
        ),
        compiled=_COMPILED,
    ),
    "variance_and_mean": _problem(
        "",
        "x",
        "return torch.var_mean(x, 1)",
        "torch.randn(4 * rows, width)",
        triton=(
            _triton(
                "x, variance, mean",
                _ROW + "v = tl.load(x + at)\ncentre = tl.sum(v) / 1024\nv -= centre\n"
                "tl.store(mean + tl.program_id(0), centre)\n"
                "tl.store(variance + tl.program_id(0), tl.sum(v * v) / 1023)",
            ),
            "out = x.new_empty(2, len(x)).unbind()\nkernel[len(x),](x, *out)\nreturn out",
        ),
        extension=(
            _extension(
                """for (int i = 0; i < 4; ++i) total += v[i] = ((float*)a)[first + i];
                const float mean = sum(total) / 1024;
                total = 0;
                for (int i = 0; i < 4; ++i) total += (v[i] - mean) * (v[i] - mean);
                ((float*)b)[blockIdx.x] = sum(total) / 1023;
                ((float*)c)[blockIdx.x] = mean;""",
                waits=True,
            ),
            "out = x.new_empty(2, len(x)).unbind()\nlaunch(x, *out)\nreturn out",
        ),
    ),
    "squared_error": _problem(
        "",
        "x, target",
        "return F.mse_loss(x, target)",
        "torch.rand(rows, width) * 4 * torch.rand(()), torch.rand(rows, width)",
        triton=(
            _triton(
                "x, target, y",
                _ROW
                + "v = tl.load(x + at) - tl.load(target + at)\ntl.atomic_add(y, tl.sum(v * v))",
            ),
            "kernel[len(x),](x, target, y := x.new_zeros(()))\nreturn y / x.numel()",
        ),
        compiled=_COMPILED,
    ),
    "attention": _problem(
        "",
        "q, k, v",
        "return torch.softmax(q @ k.mT / 8, -1) @ v",
        "*torch.randn(3, 16, 256, 64).bfloat16()",
        triton=(
            _triton(
                "q, k, v, y",
                "head, d = tl.program_id(0) // 8 * 256, tl.arange(0, 64)\n"
                "own = (tl.program_id(0) * 32 + tl.arange(0, 32))[:, None] * 64 + d\n"
                "all = (head + tl.arange(0, 256))[:, None] * 64 + d\n"
                "s = tl.dot(tl.load(q + own), tl.trans(tl.load(k + all))) / 8\n"
                "p = tl.exp(s - tl.max(s, 1)[:, None])\n"
                "sums = tl.dot(p.to(tl.bfloat16), tl.load(v + all))\n"
                "tl.store(y + own, (sums / tl.sum(p, 1)[:, None]).to(tl.bfloat16))",
            ),
            "kernel[len(q) * 8,](q, k, v, y := torch.empty_like(q))\nreturn y",
        ),
        compiled=_COMPILED,
    ),
    "add_rms_norm": _problem(
        "self.gain = nn.Parameter(torch.randn(width).half())",
        "x, residual",
        "x = x + residual\nreturn F.rms_norm(x, x.shape[1:], self.gain, 1e-6), x",
        "*torch.randn(2, 4 * rows, width).half()",
        triton=(
            _triton(
                "x, residual, gain, y, total",
                _ROW + "v = tl.load(x + at) + tl.load(residual + at)\ntl.store(total + at, v)\n"
                "w = v.to(tl.float32)\nw *= tl.rsqrt(tl.sum(w * w) / 1024 + 1e-6)\n"
                "tl.store(y + at, w * tl.load(gain + at % 1024))",
            ),
            "out = torch.empty_like(x), torch.empty_like(x)\n"
            "kernel[len(x),](x, residual, self.gain, *out)\nreturn out",
        ),
        extension=(
            _extension(
                """for (int i = 0; i < 4; ++i) {
                  v[i] = __half2float(((half*)a)[first + i]) + __half2float(((half*)b)[first + i]);
                  ((half*)e)[first + i] = __float2half(v[i]);
                  total += v[i] * v[i];
                }
                total = rsqrtf(sum(total) / 1024 + 1e-6f);
                for (int i = 0; i < 4; ++i) {
                  const float gain = __half2float(((half*)c)[threadIdx.x * 4 + i]);
                  ((half*)d)[first + i] = __float2half(v[i] * total * gain);
                }"""
            ),
            "out = torch.empty_like(x), torch.empty_like(x)\n"
            "launch(x, residual, self.gain, *out)\nreturn out",
        ),
    ),
    "gated_mlp": _problem(
        "self.gate, self.up, self.down = (nn.Linear(width, width).bfloat16() for _ in range(3))",
        "x",
        "return self.down(F.silu(self.gate(x)) * self.up(x))",
        "torch.randn(rows // 8, width).bfloat16()",
        triton=(
            _triton(
                "gate, up",
                _ROW + "v = tl.load(gate + at).to(tl.float32)\n"
                "tl.store(up + at, v * tl.sigmoid(v) * tl.load(up + at))",
            ),
            "kernel[len(x),](self.gate(x), up := self.up(x))\nreturn self.down(up)",
        ),
        compiled_graph=_COMPILED,
    ),
}


def write(folder: Path, name: str, problem: Problem) -> tuple[Path, dict[str, Path]]:
    """Its file, and its submissions'. One more, "copy", is the reference under another name."""
    (folder / name).mkdir(parents=True, exist_ok=True)
    sources = {
        "problem": problem.source,
        "copy": problem.source.replace("class Model", "class ModelNew"),
    }
    files = {each: folder / name / f"{each}_.py" for each in sources | problem.submissions}
    for each, path in files.items():
        path.write_text((sources | problem.submissions)[each], encoding="utf-8")
    return files.pop("problem"), files
