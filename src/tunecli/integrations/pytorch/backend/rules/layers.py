"""Products, convolutions, poolings, norms and attention."""

from math import prod

from tunecli.integrations.pytorch.backend.symbols import expression
from tunecli.integrations.pytorch.backend.translation import (
    Translation,
    example,
    operator_name,
    rule,
    supported_if,
)

_ATTENTIONS = (
    "flash_attention_for_cpu",
    "flash_attention",
    "efficient_attention",
    "cudnn_attention",
)


@rule("mm", "bmm")
def product(call: Translation) -> str:
    return call.add("MatMul", call.operand("self"), call.operand("mat2"))


@rule("addmm", "baddbmm")
def product_and_sum(call: Translation) -> str:
    """Where `beta` is 0, not even a NaN in the addend counts."""
    factors = map(call.operand, ("mat1", "mat2") if call["mat1"] else ("batch1", "batch2"))
    result = _scaled(call, call.add("MatMul", *factors), "alpha")
    if call["beta"] == 0:
        return result
    return call.add("Add", result, _scaled(call, call.operand("self"), "beta"))


def _scaled(call: Translation, x: str, factor: str) -> str:
    return x if call[factor] == 1 else call.add("Mul", x, call.operand(factor))


def _each_dimension(call: Translation, name: str, count: int) -> list[int]:
    """One number stands for all."""
    given = call.fixed(name)
    numbers = [given] if isinstance(given, int) else list(given)
    return numbers * count if len(numbers) == 1 else numbers


def _optional(call: Translation, name: str) -> list[str]:
    return [] if call[name] is None else [call.operand(name)]


@rule("convolution")
def convolution(call: Translation) -> str:
    supported_if(call.result.is_floating_point(), "of integers")
    count = call.result.ndim - 2
    attributes = {
        "strides": _each_dimension(call, "stride", count),
        "dilations": _each_dimension(call, "dilation", count),
        "pads": _each_dimension(call, "padding", count) * 2,
    }
    if call["transposed"]:
        attributes["output_padding"] = _each_dimension(call, "output_padding", count)
    operands = call.operand("input"), call.operand("weight"), *_optional(call, "bias")
    operator = "ConvTranspose" if call["transposed"] else "Conv"
    return call.add(operator, *operands, group=call.fixed("groups"), **attributes)


def _pooled(call: Translation, operator: str, count: int, **attributes: object) -> str:
    supported_if(call.result.is_floating_point(), "of integers")
    x, shape = call.operand("self"), call.shape_of("self")
    if len(shape) == count + 1:
        return call.reshaped(call.add(operator, call.reshaped(x, [1, *shape]), **attributes))
    return call.add(operator, x, **attributes)


@rule("max_pool2d_with_indices", "max_pool3d_with_indices", "avg_pool2d", "avg_pool3d")
def pool(call: Translation) -> str:
    supported_if(call["divisor_override"] is None, "with divisor_override")
    name = operator_name(call.node.target)
    count = 2 if "2d" in name else 3
    window = _each_dimension(call, "kernel_size", count)
    attributes = {
        "kernel_shape": window,
        "strides": _each_dimension(call, "stride", count) or window,
        "pads": _each_dimension(call, "padding", count) * 2,
        "ceil_mode": int(call["ceil_mode"]),
    }
    if name.startswith("avg"):
        attributes["count_include_pad"] = int(call["count_include_pad"])
        return _pooled(call, "AveragePool", count, **attributes)
    attributes["dilations"] = _each_dimension(call, "dilation", count)
    return _pooled(call, "MaxPool", count, **attributes)


@rule("_adaptive_avg_pool2d", "_adaptive_avg_pool3d")
def adaptive_pool(call: Translation) -> str:
    sizes = call.fixed("output_size")
    window = [a / b for a, b in zip(call.shape_of("self")[-len(sizes) :], sizes)]
    supported_if(all(x.is_Integer for x in window), "with windows of several sizes")
    window = list(map(int, window))
    return _pooled(call, "AveragePool", len(sizes), kernel_shape=window, strides=window)


@rule("grid_sampler_2d")
def grid_sample(call: Translation) -> str:
    attributes = {
        "mode": ("linear", "nearest", "cubic")[call["interpolation_mode"]],
        "padding_mode": ("zeros", "border", "reflection")[call["padding_mode"]],
        "align_corners": int(call["align_corners"]),
    }
    return call.add("GridSample", call.operand("input"), call.operand("grid"), **attributes)


def _affine(call: Translation, shape: list[object]) -> list[str]:
    """The weight and the bias of a norm, which ONNX cannot do without."""
    return [
        call.add("Expand", call.value(default), call.integers(shape))
        if call[name] is None
        else call.operand(name)
        for name, default in (("weight", 1), ("bias", 0))
    ]


@rule("_native_batch_norm_legit_no_training")
def batch_norm(call: Translation) -> str:
    affine = _affine(call, call.shape_of("running_mean"))
    operands = call.operand("input"), *affine, *map(call.operand, ("running_mean", "running_var"))
    return call.add("BatchNormalization", *operands, epsilon=float(call.fixed("eps")))


@rule("_native_batch_norm_legit")
def instance_norm(call: Translation) -> str:
    """PyTorch spells one as a batch norm in training, of a batch of one."""
    shape = call.shape_of("input")
    is_instance = call["running_mean"] is None and shape[0] == 1 and len(shape) > 2
    supported_if(is_instance, "in training")
    operands = call.operand("input"), *_affine(call, shape[1:2])
    return call.add("InstanceNormalization", *operands, epsilon=float(call.fixed("eps")))


@rule("native_layer_norm")
def layer_norm(call: Translation) -> str:
    shape = call["normalized_shape"]
    operands = call.operand("input"), *_affine(call, shape)
    epsilon = float(call.fixed("eps"))
    return call.add("LayerNormalization", *operands, axis=-len(shape), epsilon=epsilon)


@rule("native_group_norm")
def group_norm(call: Translation) -> str:
    shape = call.shape_of("input")
    x = call.reshaped(call.operand("input"), [*shape[:2], prod(shape[2:])])
    attributes = {"num_groups": call.fixed("group"), "epsilon": float(call.fixed("eps"))}
    return call.reshaped(
        call.add("GroupNormalization", x, *_affine(call, shape[1:2]), **attributes)
    )


@rule(*(f"_scaled_dot_product_{kind}" for kind in _ATTENTIONS))
def attention(call: Translation) -> str:
    supported_if(call["dropout_p"] == 0, "with dropout")
    operands = list(map(call.operand, ("query", "key", "value")))
    if mask := call["attn_mask"] or call["attn_bias"]:
        # ONNX would hide the keys that a short mask does not reach.
        keys = call.shape_of("key")[2]
        is_whole = expression(example(mask).shape[-1]) == keys
        operands += [
            mask.name if is_whole else call.add("Expand", mask.name, call.integers([keys]))
        ]
    supported_if((scale := call.fixed("scale")) != 0, "with a scale of 0")
    scale = scale and float(scale)
    return call.add("Attention", *operands, is_causal=int(call["is_causal"]), scale=scale)
