"""Tells the user what a narrower precision costs, and whether this device can gain from it."""

from tunecli.backends.cpu import CpuDevice
from tunecli.backends.device import Device
from tunecli.errors import warn
from tunecli.intrinsics.table import INTRINSICS
from tunecli.ir.dtype import DType
from tunecli.validation.models.check import ModelCheck


def describe_precision(check: ModelCheck, device: Device) -> str:
    """Empty for a model that computes in its file's own types."""
    if not (dtype := check.precision):
        return ""
    text = f"{dtype} causes an error that was not measured"
    if check.error is not None:
        text = f"{dtype} changes the outputs by up to {check.error:.1e} of the largest"
    if _lacks_instructions(device, dtype):
        text += "; this CPU has no instruction for it, so it only halves the weights' traffic"
    return text


def warn_of_precision(name: str, check: ModelCheck | None, device: Device) -> None:
    if check and (text := describe_precision(check, device)):
        warn(f"in {name}, {text}")


def _lacks_instructions(device: Device, dtype: DType) -> bool:
    rows = (row for row in INTRINSICS.values() if dtype in row.operand_types)
    return isinstance(device, CpuDevice) and not any(
        row.is_available(device.cpu.extensions) for row in rows
    )
