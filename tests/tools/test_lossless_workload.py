import pytest

QUICK = ("--regime", "interleaved", "--budget", "0.1s")


@pytest.mark.parametrize(
    ("workload", "message"),
    [
        ("dtype=f16", "the type of weights is bf16, or e4m3"),
        ("shape=1x20000000x16", "must be from 1 to 16777216"),
        ("shape=2000000x16x16", "may be up to 1048576"),
        ("variant=no_load", "did you mean no_loads"),
        ("variant=no_loads,shape=9x64x64", "a diagnostic needs M up to 8"),
        ("scaling=block", "only dtype=e4m3 has scales"),
        ("dtype=e4m3,scaling=block,variant=no_loads", "block scales have no diagnostics"),
        ("dtype=bf16", "lossless needs a GPU"),
    ],
)
def test_a_mistake_is_refused_before_any_work(perclock, workload, message):
    done = perclock.run("measure", f"lossless,{workload}", "--device", "host")
    assert done.returncode == 2
    assert message in done.stderr


def test_it_counts_the_packed_bytes_and_marks_an_ablation(gpu, validate):
    work = "lossless,shape=1x4096x4096"
    result = gpu.result("compare", work, f"{work},variant=no_decoding", *QUICK)
    validate(result)
    whole, ablation = result["measurements"]
    assert 11 / 8 < whole["bytes"] / 4096**2 < 0.7 * 2
    assert whole["copies"] * whole["bytes"] >= 3 * result["environment"]["device"]["cache_bytes"]
    assert whole["units"] == 4096 * 64
    assert 0 < whole["dram_floor_per_unit"] < whole["cycles_per_unit"]["value"]
    assert (whole["diagnostic"], ablation["diagnostic"]) == (False, True)
    assert (whole["check"]["elements"] > 0, ablation["check"]["elements"]) == (True, 0)
    assert result["comparisons"][0]["verdict"] == "invalid"
    assert "diagnostic" in [each["code"] for each in result["findings"]]


def test_weights_that_stay_plain_have_no_ablation(gpu):
    done = gpu.run("measure", "lossless,shape=1x8x8,variant=no_loads", *QUICK)
    assert done.returncode == 2
    assert "nothing to leave out" in done.stderr
