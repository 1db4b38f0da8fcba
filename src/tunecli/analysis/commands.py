"""The commands that advice proposes."""

import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from keyword import iskeyword

from tunecli.analysis.subject import Subject
from tunecli.backends.choice import DeviceOptions, DeviceUse, default_threads, device_for
from tunecli.records.record import Task
from tunecli.records.selection import backward_name

_TIME = "60s"
# A log does not know the file that it was tuned from.
SOME_FILE, SOME_MODEL = "FILE.py", "MODEL.onnx"


@dataclass(frozen=True)
class Invocation:
    """The logs, and the workload's file or the model, as the user named them. `names` are those
    of the workloads in the logs. `model_options` choose the same sizes and precision again."""

    logs: Sequence[str]
    workload: str | None
    names: Collection[str]
    model_options: Sequence[str] = ()

    def command(self, name: str, *options: str) -> str:
        """One that reads the same logs."""
        source = ["--workload", self.workload] if self.workload else []
        return shlex.join(["tunecli", name, *self.logs, *source, *self.model_options, *options])

    def tune(self, subject: Subject, target: str | None = None, threads: int | None = None) -> str:
        """Goes on with the record's task, or with `target` or `threads` starts one like it."""
        task, machine, log = subject.record.task, subject.device.machine, self.logs[0]
        words = [self.workload or SOME_MODEL, *self.model_options]
        words = words if subject.is_layer else self._definition(task)
        own, usual = subject.device.target, device_for("llvm", DeviceOptions(use=DeviceUse.NEVER))
        if target or own != usual.target:
            words += ["--target", target or str(own)]
        if machine and own.kind == "llvm":
            if (threads := threads or machine.threads) != default_threads() or own.option(
                "num-cores"
            ):
                words += ["--threads", str(threads)]
            if machine.has_cold_weights and not subject.is_layer:
                words.append("--cold-weights")
        if not (subject.is_from_tvm or log == "-" or log.endswith(".gz")):
            words += ["--log", log]
        return shlex.join(["tunecli", "tune", *words, "--time", _TIME])

    def _definition(self, task: Task) -> list[str]:
        file, (name, arguments) = self.workload or SOME_FILE, task.call
        if task.from_autotvm or task.is_hashed:
            return [file]
        forward = next((x for x in self.names if backward_name(x) == name), None)
        words = [file if ":" in file else f"{file}:{forward or name}"]
        if forward:
            words.append("--backward")
        if arguments:
            words += ["--args", ",".join(map(_argument, arguments))]
        for size, value in task.sizes.items():
            words += ["--size", f"{size}={value}"]
        return words


def _argument(value: object) -> str:
    """A keyword, such as `None`, would not be read as a string without its quotes."""
    if isinstance(value, str) and value.isidentifier() and not iskeyword(value):
        return value
    return repr(value)
