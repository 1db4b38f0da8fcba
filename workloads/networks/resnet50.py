"""The distinct layers of ResNet-50 (v1.5) for one 224 x 224 image, each with how often it runs.

Images are NHWC, and batch normalisation is folded into the weights and the bias. Every convolution
is taken with its ReLU; the additions of the shortcuts are left out.
"""

from tunecli import ops, te, workload

# By size, channels, filters, window and stride.
CONVOLUTIONS = {
    (224, 3, 64, 7, 2): 1,
    (56, 64, 64, 1, 1): 1,
    (56, 64, 64, 3, 1): 3,
    (56, 64, 256, 1, 1): 4,
    (56, 256, 64, 1, 1): 2,
    (56, 256, 128, 1, 1): 1,
    (56, 128, 128, 3, 2): 1,
    (56, 256, 512, 1, 2): 1,
    (28, 128, 512, 1, 1): 4,
    (28, 512, 128, 1, 1): 3,
    (28, 128, 128, 3, 1): 3,
    (28, 512, 256, 1, 1): 1,
    (28, 256, 256, 3, 2): 1,
    (28, 512, 1024, 1, 2): 1,
    (14, 256, 1024, 1, 1): 6,
    (14, 1024, 256, 1, 1): 5,
    (14, 256, 256, 3, 1): 5,
    (14, 1024, 512, 1, 1): 1,
    (14, 512, 512, 3, 2): 1,
    (14, 1024, 2048, 1, 2): 1,
    (7, 512, 2048, 1, 1): 3,
    (7, 2048, 512, 1, 1): 2,
    (7, 512, 512, 3, 1): 2,
}


@workload(sizes=CONVOLUTIONS)
def conv(size=56, channels=64, filters=64, window=3, stride=1):
    X = te.placeholder((1, size, size, channels), name="X")
    W = te.placeholder((window, window, channels, filters), name="W")
    bias = te.placeholder((filters,), name="bias")
    return [X, W, bias, ops.relu(ops.conv2d(X, W, stride, window // 2, layout="NHWC") + bias)]


@workload
def max_pool(size=112, channels=64):
    X = te.placeholder((1, size, size, channels), name="X")
    return [X, ops.max_pool(X, 3, 2, padding=1, layout="NHWC")]


@workload
def average(size=7, channels=2048):
    X = te.placeholder((1, size, size, channels), name="X")
    return [X, ops.mean(X, (1, 2))]


@workload
def classifier(features=2048, classes=1000):
    X, W = te.placeholder((1, features), name="X"), te.placeholder((classes, features), name="W")
    bias = te.placeholder((classes,), name="bias")
    return [X, W, bias, ops.dense(X, W, bias)]
