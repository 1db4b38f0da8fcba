"""Measures this machine's roofline: its peak float32 rate and its memory bandwidth."""

import ctypes
from math import ceil
from time import perf_counter

from tunecli.codegen.llvm import object_code
from tunecli.runtime.arrays import Array, aligned_zeros
from tunecli.runtime.cpu.native import LoadedCode
from tunecli.target.cpu import local_cpu
from tunecli.target.target import Target

_CHAINS, _STEPS = 12, 200_000
_LEAST_BYTES = 8 << 20  # That a thread reads in one run, so that starting it does not count.

# Every thread runs @part, which gets a pointer to the fields: data, the vectors of it that
# each thread has, and how many vectors it takes in all, going round those.
_MODULE = """
declare void @GOMP_parallel(ptr, ptr, i32, i32)
declare i32 @omp_get_thread_num()
define void @run(ptr %fields, i32 %threads) {{
  call void @GOMP_parallel(ptr @part, ptr %fields, i32 %threads, i32 0)
  ret void
}}
define void @part(ptr %fields) "min-legal-vector-width"="512" {{
entry:
  %data = load ptr, ptr %fields
  %second = getelementptr i64, ptr %fields, i64 1
  %length = load i64, ptr %second
  %third = getelementptr i64, ptr %fields, i64 2
  %count = load i64, ptr %third
  %narrow = call i32 @omp_get_thread_num()
  %thread = zext i32 %narrow to i64
  %first = mul i64 %thread, %length
  %own = getelementptr {vector}, ptr %data, i64 %first
  %x = load {vector}, ptr %data
  br label %loop
loop:
  %n = phi i64 [0, %entry], [%next, %loop]
  %place = phi i64 [0, %entry], [%wrapped, %loop]
{phis}
  %at = getelementptr {vector}, ptr %own, i64 %place
{body}
  %next = add i64 %n, {chains}
  %further = add i64 %place, {chains}
  %within = icmp ult i64 %further, %length
  %wrapped = select i1 %within, i64 %further, i64 0
  %more = icmp ult i64 %next, %count
  br i1 %more, label %loop, label %done
done:
  %sink = alloca {vector}
{ends}
  ret void
}}
"""


class Limits:
    def __init__(self, threads: int | None = None) -> None:
        self.cpu = local_cpu(Target("llvm"), threads)
        self._multiplying, self._reading = self._compiled(False), self._compiled(True)

    def _compiled(self, reads: bool) -> LoadedCode:
        vector, chains = f"<{self.cpu.vector_bytes // 4} x float>", range(_CHAINS)
        body = []
        for c in chains:
            if reads:
                body.append(f"%p{c} = getelementptr {vector}, ptr %at, i64 {c}")
                body.append(f"%term{c} = load {vector}, ptr %p{c}")
            else:
                body.append(f"%term{c} = fmul contract {vector} %a{c}, %x")
            body.append(f"%b{c} = fadd contract {vector} %term{c}, {f'%a{c}' if reads else '%x'}")
        text = _MODULE.format(
            vector=vector,
            chains=_CHAINS,
            phis="\n".join(
                f"%a{c} = phi {vector} [splat (float {c}.0), %entry], [%b{c}, %loop]"
                for c in chains
            ),
            body="\n".join(body),
            ends="\n".join(f"store volatile {vector} %b{c}, ptr %sink" for c in chains),
        )
        return LoadedCode([object_code(text, self.cpu)], ["run"])

    def _seconds(self, library: LoadedCode, data: Array, length: int, vectors: int) -> float:
        run = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int32)(library.address("run"))
        fields, times = (ctypes.c_uint64 * 3)(data.ctypes.data, length, vectors), []
        for _ in range(30):
            start = perf_counter()
            run(fields, self.cpu.threads)
            times.append(perf_counter() - start)
        return min(times)

    def flops(self) -> float:
        vectors = _CHAINS * _STEPS
        seconds = self._seconds(self._multiplying, aligned_zeros([64]), 0, vectors)
        return vectors * self.cpu.threads * self.cpu.vector_bytes / 2 / seconds

    def bandwidth(self, size: int) -> float:
        """Of reading this many bytes again and again, from whichever cache holds them."""
        step = _CHAINS * self.cpu.vector_bytes * self.cpu.threads
        data = aligned_zeros([max(size - size % step, step)])
        data.fill(0)
        length = data.size // step * _CHAINS
        passes = ceil(_LEAST_BYTES / (length * self.cpu.vector_bytes))
        return passes * data.size / self._seconds(self._reading, data, length, passes * length)
