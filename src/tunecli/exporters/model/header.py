"""The C header of an exported model."""

import json
from collections.abc import Sequence

from tunecli.exporters.header_parts import block_comment, c_type, framed
from tunecli.exporters.names import MARK, ExportInfo, identifiers
from tunecli.exporters.status import Status, status_macros
from tunecli.ir.index import Index, Size, Var
from tunecli.ir.printer import format_lengths
from tunecli.models.plan import Plan

_MEANINGS = {
    Status.NO_MEMORY: "There is not enough memory, or the arena is NULL.",
    Status.BAD_SIZES: "The model cannot run at these sizes.",
    Status.BAD_WEIGHTS: "The weights are those of another export, or are damaged.",
    Status.NO_FILE: "The file cannot be opened; errno says why.",
}
_EXAMPLE_SIZES = [1 << n for n in range(11)]


def header(plan: Plan, info: ExportInfo, weight_bytes: int, remarks: Sequence[str]) -> str:
    name, arrays = info.name, [*plan.inputs.items(), *plan.outputs.items()]
    taken = ["weights", "arena", "position", f"{name}_WEIGHTS_BYTES", *status_macros(name)]
    wanted = [*(text for text, _ in arrays), *(size.name for size in plan.sizes)]
    words = identifiers(wanted, taken)
    sizes = [f"int64_t {word}" for word in words[len(arrays) :]]
    pointers = [
        f"{'const ' if n < len(plan.inputs) else ''}{c_type(tensor.dtype)} *{word}"
        for n, ((_, tensor), word) in enumerate(zip(arrays, words))
    ]
    parameters = ",\n    ".join(["const void *weights", *pointers, *sizes])
    about = [
        *(f"{MARK}: {info.title}", *remarks, ""),
        *(*_described(plan, words), ""),
        "Arrays are dense and row-major. No output may overlap another array.",
        "Several threads may call these functions at once, with the same weights.",
        *("", "An example:", "", *(f"  {line}".rstrip() for line in _example(plan, name))),
    ]
    faults = dict.fromkeys(f"  {each.text}" for each in plan.requirements)
    runs = ["Runs the model. It allocates an arena for its temporaries, and frees it."]
    runs += [f"It returns {name}_BAD_SIZES if", *faults] if faults else []
    parts = [
        f"/* The size of the file {name}.weights. */\n#define {name}_WEIGHTS_BYTES {weight_bytes}",
        "/* Reads that file and checks it. Release *weights with free(). */\n"
        f"int {name}_load(const char *path, void **weights);",
        "/* Checks the file's content, for a program that maps or embeds it instead.\n"
        " * It is best aligned to 64 bytes. */\n"
        f"int {name}_check(const void *weights, size_t bytes);",
        "/* The bytes of the array at a position in the list above; 0 at bad sizes. */\n"
        f"size_t {name}_array_bytes({', '.join(['int position', *sizes])});",
        f"{block_comment(runs)}\nint {name}(\n    {parameters});",
        "/* The same, but faster: it allocates nothing. Each call that runs needs an arena of\n"
        " * its own, best aligned to 64 bytes. The arena's size is 0 only where it cannot run.\n"
        " * It uses no more threads than it was tuned for. */\n"
        f"size_t {name}_arena_bytes({', '.join(sizes) or 'void'});\n"
        f"int {name}_with(\n    {parameters},\n    void *arena,\n    int threads);",
    ]
    return framed(name, about, _MEANINGS, parts)


def _described(plan: Plan, words: Sequence[str]) -> list[str]:
    """Each array and size by its name in C, and by that in the model if it is another."""

    def origin(name: str, word: str) -> str:
        return "" if name == word else f", which is {json.dumps(name)}"

    arrays = [*plan.inputs.items(), *plan.outputs.items()]
    named = list(zip(plan.sizes, words[len(arrays) :]))
    renamed = dict[Var, Index]((size, Index.of(Size(word, size.limit))) for size, word in named)
    lines = []
    for n, ((name, tensor), word) in enumerate(zip(arrays, words)):
        shape = format_lengths([Index.of(x).substitute(renamed) for x in tensor.lengths])
        role = "in " if n < len(plan.inputs) else "out"
        form = ", as bits" if tensor.dtype.is_half else ""
        lines.append(f"{n:3} {role} {word}: {tensor.dtype}{shape}{form}{origin(name, word)}")
    return lines + [f"    size {word}{origin(size.name, word)}" for size, word in named]


def _example(plan: Plan, name: str) -> list[str]:
    """A whole program. It has no tensor's name, which could clash with the C library's."""
    _, weights, arrays, status, n = identifiers([name, "weights", "arrays", "status", "n"])
    count, sizes = len(plan.inputs) + len(plan.outputs), list(map(str, _example_sizes(plan)))
    arguments = ", ".join([weights, *(f"{arrays}[{x}]" for x in range(count)), *sizes])
    return [
        *("#include <stdlib.h>", f'#include "{name}.h"', "", "int main(void) {"),
        f"  void *{weights}, *{arrays}[{count}];",
        f'  int {status} = {name}_load("{name}.weights", &{weights});',
        f"  if ({status}) return {status};",
        f"  for (int {n} = 0; {n} < {count}; {n}++)",
        f"    {arrays}[{n}] = calloc(1, {name}_array_bytes({', '.join([n, *sizes])}));",
        "  // Fill the inputs here.",
        f"  return {name}({arguments});",
        "}",
    ]


def _example_sizes(plan: Plan) -> list[int]:
    """The least power of two at which the model runs, for all of them."""
    for value in _EXAMPLE_SIZES:
        if all(each.holds(dict.fromkeys(plan.sizes, value)) for each in plan.requirements):
            return [value] * len(plan.sizes)
    return [1] * len(plan.sizes)
