"""The C header of an exported kernel."""

from collections.abc import Mapping, Sequence

from tunecli.dag.graph import Dag
from tunecli.dag.sizes import requirements
from tunecli.exporters.header_parts import block_comment, c_type, framed
from tunecli.exporters.names import MARK, ExportInfo
from tunecli.exporters.status import Status
from tunecli.ir.printer import format_lengths

# Each is raw memory, unless it is the type of the plain input.
_BYTES = {"uint8_t": "unsigned char", "int8_t": "signed char"}


def header(
    dag: Dag,
    packed_bytes: Mapping[int, int],
    info: ExportInfo,
    names: Sequence[str],
    remarks: Sequence[str],
) -> str:
    """`names` are those of the arrays and the sizes. `packed_bytes` has the inputs that are packed,
    by position."""
    name, tensors = info.name, dag.inputs + dag.outputs
    plain = [
        f"{'const ' if tensor in dag.inputs else ''}{c_type(tensor.dtype)} *{word}"
        for tensor, word in zip(tensors, names)
    ]
    sizes = [f"int64_t {word}" for word in names[len(tensors) :]]
    plain += sizes
    packers = {n: f"{name}_pack_{names[n]}" for n in packed_bytes}
    packed = [
        f"const {packers[n]}_t *{names[n]}" if n in packers else x for n, x in enumerate(plain)
    ]
    described = [
        f"  {'in ' if tensor in dag.inputs else 'out'} {word}: {tensor.dtype}"
        + format_lengths(tensor.lengths)
        + (", as bits" if tensor.dtype.is_half else "")
        for tensor, word in zip(tensors, names)
    ]
    about = [f"{MARK}: {info.title}", *remarks, "", *described, ""]
    about += [
        "Arrays are dense and row-major, of any alignment. No output may overlap another array.",
        "Several threads may call these functions at once.",
    ]
    meanings = {Status.NO_MEMORY: "There is no memory for its scratch."}
    runs = ["Runs the kernel. It allocates its scratch, and frees it."]
    if sizes:
        meanings[Status.BAD_SIZES] = "The kernel cannot run at these sizes."
        runs.append(f"It does nothing and returns {name}_BAD_SIZES if")
        runs += dict.fromkeys(f"  {each.text}" for each in requirements(dag))
    parts = [f"{block_comment(runs)}\nint {name}({', '.join(plain)});"]
    if packers:
        parts.append(
            "/* Packing puts an input in the order in which this CPU's version reads it. */"
        )
        parts += (_packing(packers[n], plain[n], names[n], packed_bytes[n]) for n in packers)
        meanings[Status.BAD_WEIGHTS] = "An input is not packed, or was packed by another version."
        parts.append(
            f"/* Like {name}, but faster: it takes the inputs above already packed. */\n"
            f"int {name}_packed({', '.join(packed)});"
        )
    fastest = f"{name}_packed" if packers else name
    parts.append(
        f"/* Like {fastest}, but it allocates nothing. Each call that runs"
        " needs a workspace\n * of its own, best aligned to 64 bytes. */\n"
        f"size_t {name}_workspace_bytes({', '.join([*sizes, 'int threads'])});\n"
        f"int {name}_with({', '.join(packed)}, void *workspace, int threads);"
    )
    if packers:
        plain_types = {n: c_type(tensors[n].dtype) for n in packers}
        parts.append(_taking_bytes(name, packers, plain_types, len(plain)))
    return framed(name, about, meanings, parts)


def _packing(packer: str, parameter: str, word: str, size: int) -> str:
    return (
        f"#define {packer}_BYTES {size}\n"
        f"#ifdef TUNECLI_UNTYPED_PACKING\ntypedef void {packer}_t;\n#else\n"
        f"typedef struct {packer}_t {{ unsigned char bytes[{packer}_BYTES]; }} {packer}_t;\n"
        "#endif\n"
        f"int {packer}({parameter}, {packer}_t *{word}_packed);"
    )


def _taking_bytes(
    name: str, packers: Mapping[int, str], plain_types: Mapping[int, str], count: int
) -> str:
    """Macros around the functions, which have `count` arrays and sizes. Programs from before packed
    inputs had a type keep them in `void *` or in bytes, which C++ or C would not convert."""
    overloads, selections, calls = [], [], []
    for n, packer in packers.items():
        raw = ["char", *(x for alias, x in _BYTES.items() if alias != plain_types[n])]
        overloads.append(f"template <class T> inline T *{packer}_CAST(T *p) {{ return p; }}")
        overloads += _overloads(packer, ["void", *raw])
        overloads += "#ifdef __cpp_lib_byte", *_overloads(packer, ["std::byte"]), "#endif"
        cases = (f"{c}{x} *: ({c}void *)(uintptr_t)(p)" for x in raw for c in ("", "const "))
        selection = ", \\\n    ".join(["(p)", *cases, "default: (p)"])
        selections.append(f"#define {packer}_CAST(p) (__extension__ _Generic({selection}))")
        calls.append(_casting(packer, 2, {1: packer}))
    calls += (
        _casting(f"{name}_packed", count, packers),
        _casting(f"{name}_with", count + 2, packers),
    )
    return "\n".join(
        [
            "/* A packed input may also be passed as a pointer to void or to bytes. */",
            "#ifndef TUNECLI_UNTYPED_PACKING",
            *("#ifdef __cplusplus", 'extern "C++" {', "#include <cstddef>", *overloads, "}"),
            *("#else", *selections, "#endif", *calls, "#endif"),
        ]
    )


def _overloads(packer: str, types: Sequence[str]) -> list[str]:
    return [
        f"inline {const}{packer}_t *{packer}_CAST({const}{each} *p) "
        f"{{ return reinterpret_cast<{const}{packer}_t *>(p); }}"
        for each in types
        for const in ("", "const ")
    ]


def _casting(function: str, count: int, packers: Mapping[int, str]) -> str:
    given = [f"_{n}" for n in range(count)]
    passed = (f"{packers[n]}_CAST({x})" if n in packers else x for n, x in enumerate(given))
    return f"#define {function}({', '.join(given)}) {function}({', '.join(passed)})"
