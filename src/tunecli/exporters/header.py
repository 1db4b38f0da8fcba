"""The C header of an exported kernel."""

from collections.abc import Mapping, Sequence

from tunecli.dag.graph import Dag
from tunecli.dag.sizes import requirements
from tunecli.exporters.entries import BAD_SIZES, NO_MEMORY, PackedInput
from tunecli.exporters.names import MARK, ExportInfo, comment
from tunecli.ir.dtype import DType
from tunecli.ir.printer import format_lengths

_TYPES = {DType.FLOAT32: "float", DType.FLOAT64: "double", DType.BOOL: "uint8_t"}


def header(
    dag: Dag,
    packed_inputs: Mapping[int, PackedInput],
    info: ExportInfo,
    names: Sequence[str],
    packers: Mapping[int, str],
    remarks: Sequence[str],
) -> str:
    """`names` are those of the arrays and the sizes. `packers` names each packing function."""
    name, tensors = info.name, dag.inputs + dag.outputs
    plain = [
        f"{'const ' if tensor in dag.inputs else ''}{c_type(tensor.dtype)} *{word}"
        for tensor, word in zip(tensors, names)
    ]
    sizes = [f"int64_t {word}" for word in names[len(tensors) :]]
    plain += sizes
    packed = [f"const void *{names[n]}" if n in packers else x for n, x in enumerate(plain)]
    described = [
        f"  {'in ' if tensor in dag.inputs else 'out'} {word}: {tensor.dtype}"
        + format_lengths(tensor.lengths)
        + (", as bits" if tensor.dtype.is_half else "")
        for tensor, word in zip(tensors, names)
    ]
    about = [f"{MARK}: {info.title}", f"Target: {info.target}", *remarks, "", *described, ""]
    about += [
        "Arrays are dense and row-major, of any alignment. No output may overlap another array.",
        "Several threads may call these functions at once.",
    ]
    returned = f"Returns 0, or {NO_MEMORY} if there is no memory for its scratch."
    if sizes:
        returned += f" It does nothing and returns {BAD_SIZES} if"
        faults = dict.fromkeys(each.text for each in requirements(dag))
        returned += "".join(f"\n *   {comment(fault)}" for fault in faults) + "\n"
    parts = [f"/* {returned} */\nint {name}({', '.join(plain)});"]
    for n, function in packers.items():
        size = packed_inputs[n].bytes
        parts.append(
            f"/* Puts {names[n]} in the order in which the kernel reads it. */\n"
            f"#define {function}_BYTES {size}\n"
            f"int {function}({plain[n]}, void *{names[n]}_packed);"
        )
    if packers:
        parts.append(
            f"/* Like {name}, but faster: it takes the inputs above already packed. */\n"
            f"int {name}_packed({', '.join(packed)});"
        )
    fastest = f"{name}_packed" if packers else name
    parts += [
        f"/* Like {fastest}, but it allocates nothing. Each call that runs"
        " needs a workspace\n * of its own, best aligned to 64 bytes. */\n"
        f"size_t {name}_workspace_bytes({', '.join([*sizes, 'int threads'])});\n"
        f"int {name}_with({', '.join(packed)}, void *workspace, int threads);",
    ]
    return framed(name, about, parts)


def framed(name: str, about: Sequence[str], declarations: Sequence[str]) -> str:
    """A header for C and C++, which starts with the lines `about` it."""
    parts = [
        block_comment(about),
        f"#ifndef TUNECLI_{name}_H\n#define TUNECLI_{name}_H",
        "#include <stddef.h>\n#include <stdint.h>",
        '#ifdef __cplusplus\nextern "C" {\n#endif',
        *declarations,
        "#ifdef __cplusplus\n}\n#endif",
        "#endif\n",
    ]
    return "\n\n".join(parts)


def block_comment(lines: Sequence[str]) -> str:
    return "/* " + "\n * ".join(map(comment, lines)).replace(" \n", "\n") + "\n */"


def c_type(dtype: DType) -> str:
    return "uint16_t" if dtype.is_half else _TYPES.get(dtype, f"{dtype}_t")
