"""What a check found, and what it could have found, in words."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tunecli.reference.compare import Accuracy
    from tunecli.reference.power import Power


def describe_accuracy(accuracy: Accuracy) -> str:
    if not accuracy.error:
        return "equal to numpy's result" + describe_emulation(accuracy)
    return (
        f"off numpy's result by {accuracy.error:.2g} where the tolerance is "
        f"{accuracy.tolerance:.2g}, at the worst element{describe_emulation(accuracy)}"
    )


def describe_emulation(accuracy: Accuracy) -> str:
    if accuracy.blocks is None:
        return ""
    ran, total = accuracy.blocks
    sample = f", on a sample of {ran:,} of its {total:,} blocks, the corners included"
    return f"; in the emulator{sample if accuracy.is_sampled else ''}"


def describe_power(power: Power) -> str:
    sample = f"compared on a sample of {power.compared:,} of its {power.elements:,} elements"
    share = f"{100 * power.resolution:.2g}%"
    share = share if "e" not in share else f"{power.resolution:.0e} of itself"
    parts = [
        f"a result off by {share} would fail" if power.resolution else "any difference would fail",
        sample if power.compared < power.elements else "",
        f"a fault in {power.hidden} would not show on this data" if power.hidden else "",
    ]
    return "; ".join(filter(None, parts))


def power_as_json(power: Power | None) -> dict[str, Any]:
    if power is None:
        return dict.fromkeys(("unchecked", "resolution", "compared"))
    return {
        "unchecked": power.weakness or None,
        "resolution": None if power.weakness else power.resolution,
        "compared": power.compared / power.elements,
    }
