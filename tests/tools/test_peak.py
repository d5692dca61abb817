"""peak and devices. Their figures are checked by benchmarks/ceilings.py."""

import csv
import json
import re
import subprocess
from pathlib import Path

import pytest
from conftest import ROOT

RECORDED = ROOT / "tests/fixtures/ceilings/h200_peak.json"

# What ptxas 13.0 makes of each dense form: the start of the mnemonic, and how many stand for one.
EVERYWHERE = {
    "mma.f16": ("HMMA.16816.F32", 1),
    "mma.f16.acc16": ("HMMA.16816.F16", 1),
    "mma.bf16": ("HMMA.16816.F32.BF16", 1),
    "mma.tf32": ("HMMA.1688.F32.TF32", 1),
    "mma.s8": ("IMMA.16832.S8", 1),
    "mma.f64": ("DMMA.8", 1),
}
AMPERE = {**EVERYWHERE, "mma.s4": ("IMMA.16864.S4", 1)}
NATIVE_FP8 = {"mma.e4m3": ("QMMA.16832.F32.E4M3", 1), "mma.e4m3.acc16": ("QMMA.16832.F16.E4M3", 1)}
LATER = {
    **EVERYWHERE,
    "mma.s4": ("IMMA.16832.S8", 2),
    "mma.e4m3": ("HMMA.16816.F32", 2),
    "mma.e4m3.acc16": ("HMMA.16816.F16", 2),
    "mma.f64.m16": ("DMMA.8x8x4", 4),
}
EXPECTED = {
    "sm_80": AMPERE,
    "sm_86": AMPERE,
    "sm_89": {**AMPERE, **NATIVE_FP8},
    "sm_90a": {
        **LATER,
        "mma.f64.m16": ("DMMA.16x8x8", 1),
        "wgmma.f16": ("HGMMA.64x256x16.F32", 1),
        "wgmma.bf16": ("HGMMA.64x256x16.F32.BF16", 1),
        "wgmma.tf32": ("HGMMA.64x256x8.F32.TF32", 1),
        "wgmma.e4m3": ("QGMMA.64x256x32.F32.E4M3", 1),
        "wgmma.s8": ("IGMMA.64x256x32.S8", 1),
    },
    "sm_100a": LATER,
    "sm_120a": {
        **LATER,
        **NATIVE_FP8,
        "mma.fp4": ("QMMA.16832.F32.E2M1", 1),
        "mma.fp6": ("QMMA.16832.F32.E3M2", 1),
        "mma.mxfp8": ("QMMA.SF.16832.F32.E4M3", 1),
        "mma.nvfp4": ("OMMA.SF.16864.F32.E2M1.E2M1.UE4M3.4X", 1),
    },
}


def by_name(result):
    return {probe["name"]: probe for probe in result["probes"]}


def listed(perclock, arch, *more):
    return by_name(perclock.result("peak", "--list", "--arch", arch, *more))


@pytest.mark.parametrize("arch", EXPECTED)
def test_every_probe_compiles_to_its_opcode_the_right_number_of_times(perclock, arch):
    probes = listed(perclock, arch, "--sass")
    control = probes.pop("control")
    if arch in ("sm_90a", "sm_120a"):  # the docs' claim
        assert (control["sass"][0]["per_trip"], control["expected_per_trip"]) == (1024, 2048)

    for name, probe in probes.items():
        dense = name.removesuffix(".sparse")
        if dense not in EXPECTED[arch] or (name == "mma.e4m3.acc16.sparse" and arch != "sm_120a"):
            assert (probe["status"], probe["reason"][:9]) == ("unsupported", "needs sm_"), name
            continue
        mnemonic, each = EXPECTED[arch][dense]
        if name != dense:
            mnemonic = mnemonic.split(".")[0] + (".SF.SP." if ".SF." in mnemonic else ".SP.")
        assert probe["status"] == ("native" if each == 1 else "emulated"), name
        in_source = 32 if each == 1 else 16 if name == dense else 8
        if name.startswith("wgmma"):
            in_source = 8
        assert len(probe["sass"]) == (1 if name.startswith("wgmma") else 4), name
        for count in probe["sass"]:
            assert count["per_trip"] == in_source * each, name
            assert count["mnemonic"].startswith(mnemonic), name
    sparse = {f"{name}.sparse" for name in EXPECTED[arch] if "f64" not in name}
    assert set(probes) >= {*EXPECTED[arch], *sparse}


def test_nvrtc_compiles_where_the_dynamic_loader_does_not_know_its_folder(perclock):
    # As with NVRTC from its wheel: perclock then opens it by its path.
    loader = re.search(r"/\S+/ld-(linux|2)\S+", Path("/proc/self/maps").read_text())[0]
    command = ["peak", "--list", "--arch", "sm_80", "--sass", "mma.bf16", "--json", "-"]
    listing = subprocess.check_output(
        [loader, "--inhibit-cache", perclock.path, *command],
        env={**perclock.env, "LD_LIBRARY_PATH": ""},
    )
    assert by_name(json.loads(listing))["mma.bf16"]["status"] == "native"


def test_a_plain_or_family_target_lacks_what_needs_the_exact_one(perclock):
    assert listed(perclock, "sm_90")["wgmma.bf16"]["reason"] == "needs sm_90a"
    assert listed(perclock, "120")["mma.nvfp4"]["status"] == "unsupported"
    family = listed(perclock, "SM_120F")
    assert family["mma.nvfp4"]["status"] == "native"
    assert family["mma.nvfp4.sparse"]["status"] == "unsupported"
    assert "m16n8k64.row.col.kind::mxf4nvf4" in family["mma.nvfp4"]["ptx"]
    assert "flop_per_clk_sm" not in family["mma.nvfp4"]


@pytest.mark.parametrize(
    ("command", "code", "says"),
    [
        ("peak --list --arch sm_121b", 2, "expected a target from sm_80 on"),
        ("peak --list", 2, "needs an architecture"),
        ("peak wgmma.bf61", 2, "did you mean wgmma.bf16?"),
        ("peak --arch sm_80", 2, "go with --list"),
        ("peak --device host", 2, "peak needs a GPU"),
        ("peak --budget 1s", 2, "needs 18s"),
        ("peak", 3, "no usable GPU"),
        ("devices --device cuda:0", 3, "no usable GPU"),
        ("devices --check", 3, "no usable GPU"),
        ("measure mma --device host", 2, "mma needs a GPU"),
        ("measure mma,op=wgmma.bf16,warps=6", 2, "takes 4, 8 or 12"),
        ("measure mma,op=control", 2, "FLOPs are false"),
        (f"measure spin --device host --peak {RECORDED}", 2, "those of NVIDIA H200"),
        (
            f"measure spin --peak {ROOT}/tests/fixtures/h100_self.json",
            2,
            "not from perclock peak",
        ),
    ],
)
def test_a_mistake_gets_one_line(perclock, command, code, says):
    done = perclock.run(*command.split())
    (line,) = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (code, "")
    assert says in line


def test_without_a_gpu_devices_lists_none_and_says_why(perclock):
    result = perclock.result("devices")
    assert result["gpus"] == []
    assert result["summary"][0].startswith("There is no usable GPU: ")


def test_a_recorded_peak_reads_back_in_every_format(perclock):
    recorded = json.loads(RECORDED.read_text())
    assert perclock.run("report", RECORDED).stdout.splitlines()[0] == recorded["summary"][0]
    for ending in "html", "md", "csv":
        assert perclock.run("report", RECORDED, "-o", f"r.{ending}").returncode == 0
    assert "<script" not in (perclock.folder / "r.html").read_text()
    assert "| wgmma.bf16 | native | 409" in (perclock.folder / "r.md").read_text()
    with (perclock.folder / "r.csv").open(newline="") as file:
        rows = {row["name"]: row for row in csv.DictReader(file)}
    # Hopper's datasheet: 989.4 TFLOPS from 132 SMs at 1,830 MHz.
    datasheet = 989.4e12 / 132 / 1830e6
    assert float(rows["wgmma.bf16"]["flop_per_clk_sm"]) == pytest.approx(datasheet, rel=0.005)
    assert rows["control"]["flop_per_clk_sm"] == ""


def test_a_recorded_survey_says_that_hopper_scales_fp8_and_lacks_fp4(perclock):
    text = perclock.run("report", RECORDED.with_name("h200_devices.json")).stdout
    assert "accepts tensor, row and block scaling" in text
    assert ["e2m1", "f32", "nvfp4", *["no"] * 4] in [line.split() for line in text.splitlines()]


def test_a_recorded_check_leads_with_what_failed(perclock):
    recorded = json.loads(RECORDED.with_name("h200_check.json").read_text())
    (quantize,) = (each for each in recorded["gpus"][0]["checks"] if each["name"] == "quantize")
    quantize["outcome"] = "failed"
    (perclock.folder / "check.json").write_text(json.dumps(recorded))
    done = perclock.run("report", "check.json")
    assert done.stdout.startswith('19 checks passed, 4 were skipped, and "quantize" failed.')


def test_every_probe_that_the_gpu_supports_has_right_sums_and_a_rate(gpu):
    assert gpu.run("peak", "--quick", "--json", "peak.json").returncode == 0
    result = json.loads((gpu.folder / "peak.json").read_text())
    for probe in result["probes"]:
        if probe["status"] != "unsupported" and not probe["control"]:
            assert probe["check"]["elements"] > 0
            assert probe["flop_per_clk_sm"] > 0, probe["name"]
    assert [each["check"]["wrong"] for each in result["memory"]] == [0, 0, 0, 0]

    loop = gpu.result("measure", "mma,op=mma.s8", "--budget", "0.1s", "--peak", "peak.json")
    measured = any(probe["fastest_for"] for probe in result["probes"])
    assert loop["measurements"][0]["peak"]["source"].startswith("measured") == measured


def test_devices_and_the_gemm_workload_agree_on_what_runs(gpu):
    (first, *_) = gpu.result("devices")["gpus"]
    for offer in first["gemms"]:
        if offer["dtype"] == "e4m3" and offer["scaling"] == "tensor":
            workload = f"gemm,dtype=e4m3,shape=4096,layout={offer['layout']}"
            done = gpu.run("measure", workload, "--calls", "4")
            assert (done.returncode == 0) == (offer["algorithms"] > 0), workload
    assert len(first["gemms"]) == 52


def test_the_check_passes_and_writes_a_file_that_does_not_name_the_machine(gpu):
    earlier = gpu.folder / "perclock-check.json"
    earlier.write_text("kept")
    done = gpu.run("devices", "--check")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "attach perclock-check-2.json" in done.stdout
    assert earlier.read_text() == "kept"
    text = (gpu.folder / "perclock-check-2.json").read_text()
    (checked,) = json.loads(text)["gpus"]
    passed = {each["name"] for each in checked["checks"] if each["outcome"] == "passed"}
    assert passed > {"nvfp4 mma", "nvfp4 expand", "quantize", "timer: against the host's clock"}
    own = gpu.result("devices")["gpus"][0]["environment"]
    for private in f'"{own["hostname"]}"', own["device"]["uuid"], str(gpu.folder), gpu.path:
        assert private not in text
