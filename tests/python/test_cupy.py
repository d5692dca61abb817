import importlib.util
import subprocess
import sys

import pytest

PROGRAM = """
import sys
import cupy
import perclock

twice = cupy.RawKernel(
    'extern "C" __global__ void twice(const float* x, float* out) {'
    '  int i = blockIdx.x * blockDim.x + threadIdx.x; out[i] = 2 * x[i]; }', "twice")
x = cupy.random.randn(1 << 22, dtype=cupy.float32)
out = cupy.empty_like(x)
result = perclock.compare(
    {"raw": lambda: twice((1 << 14,), (256,), (x, out)), "ufunc": lambda: cupy.copyto(out, x + x)},
    operands=[x], outputs=[out], check=lambda: (out == 2 * x).all(), budget=0.1)
print(result)
raw = result.measurement("raw")
assert [(kernel.name, kernel.grid) for kernel in raw.kernels] == [("twice", (1 << 14, 1, 1))]
assert raw.launch == "graph" and raw.cycles
assert {finding.code for finding in result.findings} <= {"telemetry_disagrees", "shared_device"}
assert "torch" not in sys.modules
"""


@pytest.mark.skipif(not importlib.util.find_spec("cupy"), reason="no CuPy")
@pytest.mark.usefixtures("gpu")
def test_a_cupy_kernel_is_measured_without_pytorch():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
