"""The command beside PyTorch, with no GPU: its launcher, its scripts, and what it stores."""

import json
import socket
import subprocess
import sys

import pytest
from checkpoints import write

SCRIPT = """
import torch
import perclock

def make(n):
    a, out = torch.randn(n, n), torch.empty(n, n)
    return perclock.Case(lambda: torch.mm(a, a, out=out), operands=[a], outputs=[out])
"""


@pytest.fixture
def torch():
    module = pytest.importorskip("torch")
    module.manual_seed(0)
    return module


@pytest.mark.usefixtures("torch")
def test_each_rank_of_torchrun_writes_its_own_file(perclock):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = f"-m torch.distributed.run --master-addr 127.0.0.1 --master-port {port} --no-python"
    measure = "measure spin --device host --budget 50ms --json {rank}.json"
    command = [sys.executable, *launch.split(), "--nproc-per-node=2", perclock.path]
    subprocess.run([*command, *measure.split()], cwd=perclock.folder, check=True, timeout=100)
    for rank in range(2):
        found = json.loads((perclock.folder / f"{rank}.json").read_text())["environment"]["rank"]
        assert list(found.values()) == ["torchrun", rank, rank, 2]


@pytest.mark.usefixtures("torch")
def test_scripts_in_two_folders_share_one_pytorch(perclock):
    for folder in "old", "new":
        (perclock.folder / folder).mkdir()
        (perclock.folder / folder / "bench.py").write_text(SCRIPT)
    cases = "py,file=old/bench.py,n=64", "py,file=new/bench.py,n=96"
    result = perclock.result("compare", *cases, "--device", "host", "--calls", "8")
    assert [m["operands"][0]["elements"] for m in result["measurements"]] == [64**2, 96**2]
    assert [m["check"]["wrong"] for m in result["measurements"]] == [0, 0]


@pytest.mark.parametrize("zipped", [True, False])
def test_what_torch_save_writes_is_refused_as_a_pickle(perclock, torch, zipped):
    weights = torch.nn.Linear(16, 16).state_dict()
    torch.save(weights, perclock.folder / "weights", _use_new_zipfile_serialization=zipped)
    done = perclock.run("inspect", "weights")
    assert (done.returncode, "pickle" in done.stderr) == (2, True), done.stderr


def test_a_stored_fp8_weight_has_the_values_that_pytorch_gives_it(perclock, torch):
    codes, scales = (torch.randn(64, 256) * 50).to(torch.float8_e4m3fn), torch.rand(64, 1)
    stored = {"w": ("F8_E4M3", codes.view(torch.uint8).numpy()), "w_scale": ("F32", scales.numpy())}
    write(perclock.folder / "w.safetensors", stored)
    workload = "read,dtype=f32,operands=file:w.safetensors#w"
    (m,) = perclock.result("measure", workload, "--device", "host", "--calls", "8")["measurements"]
    values = (codes.float() * scales).double()
    assert m["operands"][0]["mean"] == pytest.approx(values.mean().item())
    assert m["operands"][0]["spread"] == pytest.approx(values.std().item(), rel=1e-3)
