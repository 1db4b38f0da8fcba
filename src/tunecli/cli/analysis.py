"""What `inspect --show analysis` prints."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from typing import Any

from tunecli.analysis.commands import SOME_FILE, SOME_MODEL
from tunecli.analysis.findings import ARITHMETIC, MINOR_SHARE, Analysis, Breakdown, StageTime
from tunecli.cli.formatting import duration, listed, number
from tunecli.cli.overview import describe_rewrites, place_of
from tunecli.cli.packing import describe_packing
from tunecli.cli.terminal import Terminal
from tunecli.records.record import Task
from tunecli.records.steps import rewrites_of


def as_json(analysis: Analysis) -> dict[str, Any]:
    data = {
        "missed": [
            {"name": x.name, "reason": x.reason, "detail": x.detail} for x in analysis.missed
        ],
        "advice": [{"text": x.text, "command": x.command or None} for x in analysis.advice],
    }
    if not (breakdown := analysis.breakdown):
        return {"stages": [], **data}
    return {
        "measured": breakdown.measured,
        "seconds": breakdown.seconds,
        "seconds_measured": breakdown.is_timed,
        "share_of_limit": breakdown.share_of_limit,
        "bound": breakdown.least.bound,
        "peak_flops": breakdown.peaks.flops,
        "remarks": breakdown.remarks,
        "stages": list(map(_stage_as_json, breakdown.stages)),
        "rewrites": rewrites_of(analysis.record.candidate.steps),
        **data,
    }


def _stage_as_json(stage: StageTime) -> dict[str, Any]:
    return {
        "name": stage.name,
        "inside": stage.inside,
        "fused": stage.fused,
        "seconds": stage.seconds,
        "share": stage.share,
        "share_of_limit": stage.share_of_limit,
        "beats_limit": stage.beats_limit,
        "bound": stage.least.bound if stage.least.seconds else None,
        "instructions": stage.instructions and asdict(stage.instructions),
        "remarks": stage.remarks,
    }


def show(analyses: Sequence[Analysis], title_of: Callable[[Task], str], terminal: Terminal) -> None:
    for n, analysis in enumerate(analyses):
        if n:
            terminal.line()
        terminal.line(f"record {analysis.record.number}: {title_of(analysis.record.task)}", "bold")
        if analysis.breakdown:
            _show_breakdown(analysis, analysis.breakdown, terminal)
        else:
            result = analysis.record.result
            why = f"{result.error.label}, so there is no kernel to analyse"
            terminal.fields([("failed", why), ("message", result.message)])
        if analysis.missed:
            terminal.line("not used", "bold")
            terminal.fields((each.name, each.detail) for each in analysis.missed)
        terminal.line("to try", "bold")
        for each in analysis.advice:
            terminal.fields([("-", f"{each.text}{':' if each.command else '.'}")])
            if each.command:
                terminal.line(f"       {each.command}")
        if not analysis.advice:
            terminal.line("  Neither the code nor the log points to a gain.")
    if packing := describe_packing([analysis.packing for analysis in analyses]):
        if len(analyses) > 1:
            terminal.line()
        terminal.line("packing", "bold")
        terminal.fields(("-", line) for line in packing.splitlines())
    commands = [each.command for analysis in analyses for each in analysis.advice]
    for name in (SOME_FILE, SOME_MODEL):
        if any(command.startswith(f"tunecli tune {name}") for command in commands):
            terminal.line(f"{name} stands for your file; --workload puts its name in the commands.")


def _show_breakdown(analysis: Analysis, breakdown: Breakdown, terminal: Terminal) -> None:
    record, peak = analysis.record, f"{number(breakdown.peaks.flops / 1e9)} GFLOP/s in float32"
    bound = (
        "arithmetic" if breakdown.least.bound == ARITHMETIC else f"memory ({breakdown.least.level})"
    )
    reaches = "it reaches" if breakdown.is_timed else "by the estimate it reaches"
    limit = f"bound by {bound}; {reaches} {_percent(breakdown.share_of_limit)} of that limit"
    how = f"measured now; the peak is {peak}"
    if not breakdown.measured:
        how = f"estimated, not measured; the peak is taken as {peak}"
    terminal.fields(
        [
            ("target", analysis.device),
            ("time", _time(analysis, breakdown)),
            ("limit", limit),
            ("shares", how),
            ("rewrite", describe_rewrites(record)),
            ("remark", "; ".join(breakdown.remarks)),
        ]
    )
    nested = list(_nested(breakdown.stages, None))
    rows = [_row(stage, depth) for stage, depth in nested]
    headings = ["stage", "time" if breakdown.measured else "estimate", "share", "of limit"]
    terminal.table([*headings, "bound by"], rows, text=(0, 4))
    if any(stage.inside for stage in breakdown.stages):
        terminal.line("  An indented stage runs in another's loops, but is not in that one's time.")
    terminal.line("code", "bold")
    is_gpu = record.task.kind == "cuda"
    terminal.fields((stage.name, _code(stage, is_gpu)) for stage, _ in nested)


def _time(analysis: Analysis, breakdown: Breakdown) -> str:
    record, time = analysis.record, duration(breakdown.seconds)
    logged = "the log has no measured time"
    if record.seconds:
        place = "" if analysis.is_own_device else f", for {place_of(record.task)}"
        logged = f"{duration(record.seconds)} in the log{place}"
    if breakdown.measured:
        return f"{time} now; {logged}"
    return logged if breakdown.is_timed else f"about {time} by the estimate; {logged}"


def _nested(
    stages: Sequence[StageTime], host: str | None, depth: int = 1
) -> Iterator[tuple[StageTime, int]]:
    """Each stage with its depth, and after it those that are computed inside it."""
    for stage in (stage for stage in stages if stage.inside == host):
        yield stage, depth
        yield from _nested(stages, stage.name, depth + 1)


def _row(stage: StageTime, depth: int) -> list[str]:
    limit = stage.share_of_limit
    return [
        "  " * depth + stage.name,
        duration(stage.seconds) if stage.seconds else "-",
        _percent(stage.share),
        "-" if limit is None else _percent(limit),
        "" if limit is None else stage.least.bound,
    ]


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else "<1%"


def _code(stage: StageTime, is_gpu: bool) -> str:
    """Of a minor stage, only what is fused into it."""
    parts = [f"its time includes {listed(stage.fused)}, fused into it"] if stage.fused else []
    if stage.share < MINOR_SHARE:
        return "".join(parts)
    if code := stage.instructions:
        vectors = f"{code.vector_bits}-bit vectors" if code.vector_bits else "scalar code"
        if is_gpu:
            vectors = f"{code.vector_bits}-bit accesses" if code.vector_bits else "scalar accesses"
        rows = [f"tensor cores ({name})" if is_gpu else name for name in code.intrinsics]
        words = [vectors, *["FMA"] * code.fma, *rows, *code.others]
        costly = {"gather lanes": code.gathers, "spill or reload registers": code.spills}
        counts = [f"{n} of {code.count} instructions {what}" for what, n in costly.items() if n]
        parts = [", ".join(words), *counts, *parts]
    if stage.beats_limit:
        why = "its data may be in a nearer cache"
        if stage.least.bound == ARITHMETIC:
            why = "it may need fewer instructions than were counted"
        parts.append(f"it beats its limit, which shows as 100%: {why}")
    return "; ".join([*parts, *stage.remarks])
