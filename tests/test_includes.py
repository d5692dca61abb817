import subprocess
import sys

import pytest
from conftest import ROOT


@pytest.mark.parametrize(
    ("file", "include", "complaint"),
    [
        ("bench/engine/a.cpp", "bench/device/device.hpp", ""),
        ("tools/tune/a.cpp", "tools/common/command.hpp", ""),
        ("bench/device/cuda/a.cu", "bench/engine/session.hpp", "may not include bench/engine/"),
        ("bench/analysis/a.hpp", "bench/device/device.hpp", "may not reach a device"),
        ("bench/workloads/a.cpp", "kernels/fp4/linear.hpp", "bench/ may not include kernels/"),
        ("formats/a.cpp", "kernels/fp4/linear.hpp", "formats/ may not include kernels/"),
        ("tools/diff/a.cpp", "tools/fleet/fleet.hpp", "one tool may not include another"),
        ("tools/common/a.cpp", "tools/fleet/fleet.hpp", "one tool may not include another"),
        ("kernels/nvfp4/a.cpp", "boost/describe.hpp", "the kernels build without that library"),
        ("base/a.hpp", "../formats/npy.hpp", "an include starts from src/"),
        ("extra/a.cpp", "base/text.hpp", "its folder is not a layer"),
    ],
)
def test_the_layer_check_refuses_includes_that_run_the_wrong_way(
    tmp_path, file, include, complaint
):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(f'#include "{include}"\n')
    script = ROOT / "scripts/check_layers.py"
    done = subprocess.run([sys.executable, script, tmp_path], capture_output=True, text=True)
    assert done.returncode == bool(complaint)
    assert complaint in done.stderr
