"""Writes the five models of the benchmark, each as NAME.onnx with one set of inputs in NAME.npz.

    python benchmarks/make_models.py FOLDER [NAME ...]

It needs transformers and onnxscript, and downloads weights from the Hugging Face hub. `minilm` is
the hub's own export, with symbolic sizes. `mobilenet_v2` has random weights.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download


class Positional(torch.nn.Module):
    """The exporter needs tensors in and a tensor out."""

    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *values):
        return self.model(**dict(zip(self.names, values)))[0]


def picture():
    return {"pixel_values": torch.randn(1, 3, 224, 224)}


def sentence(length):
    """Its last eighth is padding."""
    mask = (torch.arange(length) < length - length // 8).long()[None]
    return {"input_ids": torch.randint(1000, 30_000, (1, length)), "attention_mask": mask}


def resnet50():
    model = transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    return model, picture()


def mobilenet_v2():
    """One step of training gives the batch norms statistics that suit the random weights."""
    config = transformers.MobileNetV2Config(num_labels=1000, tf_padding=False)
    model = transformers.MobileNetV2ForImageClassification(config).train()
    for norm in (x for x in model.modules() if isinstance(x, torch.nn.BatchNorm2d)):
        norm.momentum = 1.0
    with torch.no_grad():
        model(torch.randn(4, 3, 224, 224))
    return model, picture()


def minilm():
    model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    return model, sentence(128) | {"token_type_ids": torch.zeros(1, 128, dtype=torch.int64)}


def dinov2_small():
    return transformers.AutoModel.from_pretrained("facebook/dinov2-small"), picture()


def distilgpt2():
    name = "distilbert/distilgpt2"
    return transformers.AutoModelForCausalLM.from_pretrained(name, use_cache=False), sentence(32)


MODELS = {x.__name__: x for x in (resnet50, mobilenet_v2, minilm, dinov2_small, distilgpt2)}


def module_of(name):
    """With its inputs by name."""
    torch.manual_seed(0)
    model, inputs = MODELS[name]()
    return Positional(model, list(inputs)).eval(), inputs


def main():
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[2:] or MODELS:
        (module, inputs), path = module_of(name), folder / f"{name}.onnx"
        if name == "minilm":
            shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)
        else:
            values = tuple(inputs.values())
            torch.onnx.export(module, values, path, input_names=list(inputs), external_data=False)
        np.savez(path.with_suffix(".npz"), **{name: x.numpy() for name, x in inputs.items()})


if __name__ == "__main__":
    main()
