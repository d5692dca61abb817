import numpy as np
import pytest
from checkpoints import FIXTURES, read

HOST = ("--device", "host", "--budget", "0.02s")
DOWN = "model.layers.0.mlp.down_proj.weight"
WEIGHT = f"file:{FIXTURES / 'modelopt'}#{DOWN}"


def measured(perclock, workload):
    (found,) = perclock.result("measure", workload, *HOST)["measurements"]
    assert found["check"]["wrong"] == 0
    return found


def test_a_quantized_weight_gives_a_gemm_the_librarys_values_and_its_shape(perclock, validate):
    np.save(perclock.folder / "w.npy", read(FIXTURES / "modelopt_decoded.safetensors")[DOWN])
    result = perclock.result("compare", f"gemm,b={WEIGHT}", "gemm,b=file:w.npy", *HOST)
    validate(result)
    ours, theirs = (m["operands"][1] for m in result["measurements"])
    assert "shape=256x64x160" in result["measurements"][0]["workload"]
    assert ours["generator"] == WEIGHT
    assert (ours["mean"], ours["spread"]) == (theirs["mean"], theirs["spread"])


@pytest.mark.parametrize(
    ("workload", "term"),
    [
        ("gemm,operands=", "shape=64x64x160"),
        ("gemm,layout=nn,b=", "shape=256x160x64"),
        ("gemm,layout=tn,a=", "shape=160x256x64"),
        ("gemm,shape=1x32x160,b=", "shape=1x32x160"),
        ("grouped,groups=4,b=", "shape=128x16x160"),
        ("read,dtype=f16,operands=", "bytes=20480"),
        ("quantize,operands=", "shape=64x160"),
    ],
)
def test_the_tensor_gives_the_shape_that_the_user_does_not(perclock, workload, term):
    assert term in measured(perclock, workload + WEIGHT)["workload"].split(",")


def test_a_stack_of_experts_gives_a_group_to_each(perclock):
    np.save(perclock.folder / "w.npy", np.ones((3, 32, 16)))
    workload = measured(perclock, "grouped,b=file:w.npy")["workload"]
    assert {"shape=128x32x16", "groups=3"} <= set(workload.split(","))


def test_an_audit_keeps_a_paths_case(perclock):
    np.save(perclock.folder / "Real.npy", np.ones((8, 8)))
    result = perclock.result("audit", "gemm,shape=8", "--operands", "normal,file:Real.npy", *HOST)
    assert result["measurements"][1]["operands"][0]["mean"] == 1


def test_an_npy_file_gives_the_same_bits_however_it_is_stored(perclock):
    values = np.arange(-60, 60).reshape(2, 3, 20)
    forms = [values.astype(dtype) for dtype in ("f4", "f2", ">f8", "i1", "i8")]
    fingerprints = set()
    for form in *forms, np.asfortranarray(forms[0]):
        np.save(perclock.folder / "w.npy", form)
        (operand,) = measured(perclock, "read,operands=file:w.npy")["operands"]
        assert operand["spread"] == pytest.approx(values.std())
        fingerprints.add(operand["fingerprint"])
    assert len(fingerprints) == 1


def test_a_type_of_eight_bits_is_filled_by_the_largest_value(perclock):
    np.save(perclock.folder / "w.npy", np.tile([0.001, 0.0], 8))
    (operand,) = measured(perclock, "read,dtype=e4m3,operands=file:w.npy")["operands"]
    assert operand["mean"] == 448 / 2


def test_a_study_keeps_a_paths_case_and_finds_it_beside_itself(perclock):
    (perclock.folder / "in").mkdir()
    np.save(perclock.folder / "in/Real.npy", np.ones(64))
    (perclock.folder / "in/s.toml").write_text(
        'workload = "read,bytes=256"\n[over]\noperands = ["normal", "file:Real.npy"]'
    )
    result = perclock.result("run", "in/s.toml", *HOST)
    assert result["measurements"][1]["operands"][0]["mean"] == 1


@pytest.mark.parametrize(
    ("workload", "cause"),
    [
        (f"gemm,shape=64,b={WEIGHT}", "is 64x160, and the operand is stored as 64x64"),
        (f"read,bytes=1MB,operands={WEIGHT}", "has 10240 elements, and the operand needs 250000"),
        (f"gemm,b={WEIGHT.replace('down', 'dwn')}", f'did you mean "{DOWN}"?'),
        (f"gemm,b=file:{FIXTURES / 'modelopt'}", "name one of its 12 weights"),
        ("gemm,b=file:absent.npy", "absent.npy: No such file"),
        ("gemm,b=file:nan.npy", "holds a NaN"),
        ("read,dtype=f16,operands=file:large.npy", "holds 1e+06, which f16 cannot"),
        ("gemm,b=file:objects.npy", "no plain float or integer"),
        ("gemm,b=file:cut.npy", "truncated"),
    ],
    ids=range(9),
)
def test_a_tensor_that_cannot_serve_is_refused(perclock, workload, cause):
    np.save(perclock.folder / "nan.npy", [np.nan])
    np.save(perclock.folder / "large.npy", [1e6] * 8)
    np.save(perclock.folder / "objects.npy", np.array([{}]))
    (perclock.folder / "cut.npy").write_bytes((perclock.folder / "large.npy").read_bytes()[:-1])
    done = perclock.run("measure", workload, *HOST)
    assert done.returncode == 2
    assert cause in done.stderr
