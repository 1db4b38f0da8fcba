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


def with_opset(model, least):
    is_older = all(each.version < least for each in model.opset_import)
    return onnx.version_converter.convert_version(model, least) if is_older else model


def static(source, result, **options):
    sample, model = OneSample(source.with_suffix(".npz")), with_opset(onnx.load(source), 13)
    quantization.quantize_static(model, result, sample, per_channel=True, **options)


def four_bits(source, result, **options):
    """The quantiser takes no Gemm. For QDQ it raises the opset without converting the nodes."""
    model = ONNXModel(onnx.load(source))
    model.replace_gemm_with_matmul()
    proto = with_opset(model.model, 21) if "quant_format" in options else model.model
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
