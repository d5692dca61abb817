import pytest

QUICK = ("--regime", "interleaved", "--budget", "0.05s")
SMALL = "moe,experts=20,top_k=2,hidden=416,intermediate=224"


@pytest.mark.parametrize(
    ("workload", "message"),
    [
        ("moe,model=gpt-oss-12b", "did you mean gpt-oss-120b"),
        ("moe,model=gpt-oss-20b,hidden=2896", "MXFP4 needs a multiple of 32"),
        ("moe,format=fp8_block,hidden=416", "fp8_block needs a multiple of 128"),
        ("moe,format=lossless,dtype=f16", "format=lossless needs bf16"),
        ("moe,experts=4", "top_k=8"),
        ("moe,routing=zipf", "skewed"),
        ("moe,b=file:w.npy", "takes no file"),
        ("moe --device host", "moe needs a GPU"),
        ("grouped,variant=single --device host", "needs a GPU"),
        ("grouped,variant=single,dtype=int8", "takes bf16, f16, tf32, f32 or f64"),
        ("grouped,variant=single,algo=1", "chooses its own"),
    ],
)
def test_a_mistake_is_refused_before_any_work(perclock, workload, message):
    done = perclock.run("measure", *workload.split())
    assert done.returncode == 2
    assert message in done.stderr


def measured(gpu, workload):
    (found,) = gpu.result("measure", workload, *QUICK)["measurements"]
    assert found["check"]["elements"] > 0
    assert found["check"]["first_wrong"] is None
    return found


def test_a_model_by_name_counts_the_experts_that_it_touches(gpu):
    case = measured(gpu, "moe,model=gpt-oss-20b,tokens=1")
    weights = 4 * 3 * 2880**2
    assert (case["flops"], case["bytes"]) == (2 * weights, weights * 17 // 32 + 4 * 2880)


def test_skewed_routing_keeps_four_tokens_in_five_on_a_tenth_of_the_experts(gpu):
    for tokens, touched in (4, 2), (5, 4), (900, 20):
        case = measured(gpu, f"{SMALL},routing=skewed,tokens={tokens}")
        assert case["configuration"]["experts_touched"] == touched


@pytest.mark.parametrize(
    "keys",
    [
        "activation=gelu,dtype=f16",
        "activation=gelu_tanh,operands=sign",
        "activation=relu2,format=mxfp4,operands=constant",
        "b=zeros",
        "format=lossless,activation=clamped_swiglu",
        "format=fp8,dtype=f16",
    ],
)
def test_the_output_is_right(gpu, keys):
    measured(gpu, f"{SMALL},{keys}")


def test_the_single_variant_of_grouped_is_one_kernel(gpu):
    for variant, launches in ("loop", 3), ("single", 1):
        case = measured(gpu, f"grouped,shape=1x256x512,rows=512:0:3000:7,variant={variant}")
        assert len(case["trace"]["kernels"]) == launches
