"""The distinct layers of one BERT-base block for 128 tokens, each with how often it runs."""

from tunecli import ops, te, workload


@workload(sizes={(128, 768, 768): 4, (128, 3072, 768): 1})
def linear(tokens=128, inputs=768, outputs=768):
    """The four projections of attention, and the second layer of the feed-forward part."""
    X, W = te.placeholder((tokens, inputs), name="X"), te.placeholder((outputs, inputs), name="W")
    bias = te.placeholder((outputs,), name="bias")
    return [X, W, bias, ops.dense(X, W, bias)]


@workload
def linear_gelu(tokens=128, inputs=768, outputs=3072):
    *arguments, Y = linear(tokens, inputs, outputs)
    return [*arguments, ops.gelu(Y)]


@workload
def attention(heads=12, tokens=128, depth=64):
    Q, K, V = (te.placeholder((heads, tokens, depth), name=name) for name in "QKV")
    return [Q, K, V, ops.attention(Q, K, V)]


@workload(sizes={(128, 768): 2})
def add_and_norm(tokens=128, width=768):
    X, skipped = (te.placeholder((tokens, width), name=name) for name in ("X", "skipped"))
    gain, bias = (te.placeholder((width,), name=name) for name in ("gain", "bias"))
    return [X, skipped, gain, bias, ops.layer_norm(X + skipped, gain, bias, epsilon=1e-12)]
