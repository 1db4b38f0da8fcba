"""A builder whose process ends. It has a module of its own, so that a worker can import it."""

import os
import signal

from tunecli.codegen.llvm import object_code
from tunecli.target.cpu import cpu_for
from tunecli.target.target import parse_target

# No x86 instruction can be selected for an intrinsic of Arm's, and LLVM aborts.
UNSELECTABLE = """
declare i32 @llvm.aarch64.crc32w(i32, i32)
define i32 @f(i32 %x) {
  %y = call i32 @llvm.aarch64.crc32w(i32 %x, i32 %x)
  ret i32 %y
}
"""


class DyingBuilder:
    def __init__(self, ending):
        self.ending = ending

    def build(self, candidate):
        if self.ending == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        object_code(UNSELECTABLE, cpu_for(parse_target("llvm -mtriple=x86_64-linux-gnu")))
