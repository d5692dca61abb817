"""The element-wise bound of both `linear` functions, against FP64."""


def assert_within_bound(y, x, weights, bias=0):
    """Each argument is a tensor, and the weights are dequantized."""
    x, weights = x.double(), weights.double()
    exact = x @ weights.T + bias
    sizes = x.abs() @ weights.abs().T + abs(bias)
    rounding = 2.0**-8 if "bfloat16" in str(y.dtype) else 2.0**-11
    allowed = rounding * exact.abs() + (x.shape[-1] + 8) * 2.0**-23 * sizes + 2.0**-25
    assert y.shape == exact.shape
    assert ((y.double() - exact).abs() <= allowed).all()
