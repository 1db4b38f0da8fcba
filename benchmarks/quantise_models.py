"""Makes quantised versions of models with ONNX Runtime's tools, for `models.py` to time.

    python benchmarks/quantise_models.py NAME.onnx ... --into FOLDER [--forms int8,int4,...]

Each model needs its inputs in NAME.npz. It becomes NAME_FORM.onnx and NAME_FORM.npz.
"""

import argparse
import logging
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.quantization.onnx_model import ONNXModel


class OneSample(quantization.CalibrationDataReader):
    def __init__(self, path):
        self._samples = iter([dict(np.load(path))])

    def get_next(self):
        return next(self._samples, None)


def static(source, result, **options):
    sample = OneSample(source.with_suffix(".npz"))
    quantization.quantize_static(source, result, sample, per_channel=True, **options)


def four_bits(source, result, **options):
    """The quantiser takes no Gemm. For QDQ it raises the opset without converting the nodes."""
    model = ONNXModel(onnx.load(source))
    model.replace_gemm_with_matmul()
    proto = model.model
    if "quant_format" in options and all(each.version < 21 for each in proto.opset_import):
        proto = onnx.version_converter.convert_version(proto, 21)
    quantiser = MatMulNBitsQuantizer(proto, block_size=32, is_symmetric=True, **options)
    quantiser.process()
    onnx.save(quantiser.model.model, result)


FORMS = {
    "int8": quantization.quantize_dynamic,
    "int4": four_bits,
    "int4_level4": partial(four_bits, accuracy_level=4),
    "int4_qdq": partial(four_bits, quant_format=quantization.QuantFormat.QDQ),
    "qdq": static,
    "qlinear": partial(
        static,
        quant_format=quantization.QuantFormat.QOperator,
        activation_type=quantization.QuantType.QUInt8,
    ),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--into", type=Path, required=True, metavar="FOLDER")
    parser.add_argument("--forms", default="int8,int4,int4_level4", help=f"of {', '.join(FORMS)}")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    options.into.mkdir(parents=True, exist_ok=True)
    for source in options.models:
        for form in options.forms.split(","):
            result = options.into / f"{source.stem}_{form}.onnx"
            FORMS[form](source, result)
            shutil.copy(source.with_suffix(".npz"), result.with_suffix(".npz"))
            print(f"{result}: {result.stat().st_size / 1e6:.1f} MB", flush=True)


if __name__ == "__main__":
    main()
