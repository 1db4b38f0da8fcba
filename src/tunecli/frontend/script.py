"""Runs the top level of a workload file, which is often a script that goes on to drive TVM.

A statement is skipped if it needs a part of TVM that tunecli lacks, a module that is not installed
or the script's own command line. What it would have assigned becomes an error to use. Once one has
been skipped after the last workload, only definitions are run, since the rest is the driver.
"""

from __future__ import annotations
import __future__

import ast
import traceback
from pathlib import Path
from typing import Any

from tunecli.errors import warn
from tunecli.frontend.missing import Missing, MissingFromTvm

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_IMPORTS = (ast.Import, ast.ImportFrom)


def run_script(path: Path, source: bytes, names: dict[str, Any]) -> None:
    whole = compile(source, str(path), "exec", dont_inherit=True)
    flags = whole.co_flags & __future__.annotations.compiler_flag
    statements = ast.parse(source, str(path)).body
    last_workload, stopped = _last_workload(statements), False
    skipped: dict[int, str] = {}  # The reason, by line.
    for number, statement in enumerate(statements):
        if stopped and not _only_defines(statement):
            continue
        code = compile(ast.Module([statement], []), str(path), "exec", flags, dont_inherit=True)
        try:
            exec(code, names)
        except (Exception, SystemExit) as error:
            reason, line = _reason_to_skip(error, statement), statement.lineno
            # After one statement is skipped, others may fail for want of it.
            if not reason and (not (skipped or stopped) or _marks_workload(statement)):
                raise
            reason = reason or f"{type(error).__name__}: {error}"
            for name in _assigned(statement):
                why = f"{name} has no value, as line {line} was skipped: {reason}"
                names.setdefault(name, Missing(name, why))
            if number <= last_workload:
                skipped[line] = reason
            elif not stopped:
                warn(f"{reason}, so {path} was only run up to line {line}")
                stopped = True
    for reason in dict.fromkeys(skipped.values()):
        lines = [str(line) for line in skipped if skipped[line] == reason]
        which = f"lines {', '.join(lines)}" if len(lines) > 1 else f"line {lines[0]}"
        warn(f"{reason}, so {path} was run without {which}")


def _reason_to_skip(error: BaseException, statement: ast.stmt) -> str:
    if isinstance(error, MissingFromTvm):
        return str(error)
    if isinstance(error, ModuleNotFoundError):
        return f"the module {error.name} is not installed"
    frames = traceback.extract_tb(error.__traceback__)[1:]
    lines = [frame.line or "" for frame in frames]
    lines += [] if isinstance(statement, _FUNCTIONS) else [ast.unparse(statement)]
    if any(word in line for line in lines for word in ("argv", "parse_args")):
        return "a workload file has no command line of its own; its arguments come from --args"
    return ""


def _marks_workload(statement: ast.stmt) -> bool:
    marks = [node.func for node in ast.walk(statement) if isinstance(node, ast.Call)]
    marks = statement.decorator_list if isinstance(statement, _FUNCTIONS) else marks
    names = (getattr(x, "attr", getattr(x, "id", "")) for m in marks for x in ast.walk(m))
    return any(name in ("workload", "register_workload", "template") for name in names)


def _last_workload(statements: list[ast.stmt]) -> int:
    """The index of the last statement that marks a workload, else of the last function, or -1."""
    marked = [n for n, statement in enumerate(statements) if _marks_workload(statement)]
    functions = [n for n, statement in enumerate(statements) if isinstance(statement, _FUNCTIONS)]
    return max(marked or functions, default=-1)


def _only_defines(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        return not any(isinstance(node, ast.Call) for node in ast.walk(statement))
    return isinstance(statement, (*_FUNCTIONS, *_IMPORTS, ast.ClassDef))


def _assigned(statement: ast.stmt) -> list[str]:
    if isinstance(statement, (*_FUNCTIONS, ast.ClassDef)):
        return [statement.name]
    nodes = list(ast.walk(statement))
    imported = [x.asname or x.name.partition(".")[0] for x in nodes if isinstance(x, ast.alias)]
    return imported + [x.id for x in nodes if isinstance(x, ast.Name) and type(x.ctx) is ast.Store]
