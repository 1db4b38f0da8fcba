"""Ready-made operators, put together: the second half of a transformer block."""

from tunecli import ops, te, workload


@workload
def feed_forward(tokens=128, width=256, hidden=1024):
    X = te.placeholder((tokens, width), name="X")
    up = te.placeholder((hidden, width), name="up")
    down = te.placeholder((width, hidden), name="down")
    gain = te.placeholder((width,), name="gain")
    return [X, up, down, gain, ops.rms_norm(X + ops.dense(ops.gelu(ops.dense(X, up)), down), gain)]
