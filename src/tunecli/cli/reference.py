"""How a tuned kernel compares with the user's reference function."""

from typing import Any

from tunecli.cli.formatting import duration, number
from tunecli.tuning.reports import Standing, TaskReport


def as_json(report: TaskReport) -> dict[str, Any]:
    timed = report.reference
    comparison = timed and {
        "kernel": timed.standing,
        "speed_up": timed.speed_up,
        "kernel_seconds": timed.kernel_seconds,
        "in_turns": timed.in_turns,
        "steady": timed.steady,
        "caveats": timed.caveats,
    }
    return {"reference_seconds": timed and timed.seconds, "reference": comparison}


def describe(report: TaskReport) -> str:
    """Empty where there is no reference, or no kernel."""
    if not (report.definition.reference and report.best):
        return ""
    if not (timed := report.reference):
        return f"not timed: {report.why_reference_not_timed or 'the run ended before that'}"
    verb = "is" if timed.steady else "seems"
    standing = {
        Standing.FASTER: f"the kernel {verb} {number(timed.speed_up)}x as fast",
        Standing.TIE: "the kernel ties with the reference",
        Standing.SLOWER: f"the kernel {verb} slower than the reference, and takes "
        f"{number(1 / timed.speed_up)}x as long",
    }[timed.standing]
    how = "called from Python in turns" if timed.in_turns else "timed apart"
    times = f"{duration(timed.kernel_seconds)} to the reference's {duration(timed.seconds)}, {how}"
    return "; ".join([f"{standing}: {times}", *timed.caveats])
