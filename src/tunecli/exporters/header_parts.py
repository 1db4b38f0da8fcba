"""What the C headers of kernels and of models have in common."""

from collections.abc import Mapping, Sequence

from tunecli.exporters.names import comment
from tunecli.exporters.status import Status
from tunecli.ir.dtype import DType

_TYPES = {DType.FLOAT32: "float", DType.FLOAT64: "double", DType.BOOL: "uint8_t"}


def framed(
    name: str, about: Sequence[str], meanings: Mapping[Status, str], declarations: Sequence[str]
) -> str:
    """A header for C and C++, which starts with the lines `about` it. `meanings` has the statuses
    that the `declarations` can return, besides that for an unsupported CPU."""
    meanings = {**meanings, Status.UNSUPPORTED_CPU: "This CPU cannot run it; any size is then 0."}
    statuses = (f"#define {name}_{x.name} {x.value} /* {text} */" for x, text in meanings.items())
    parts = [
        block_comment(about),
        f"#ifndef TUNECLI_{name}_H\n#define TUNECLI_{name}_H",
        "#include <stddef.h>\n#include <stdint.h>",
        '#ifdef __cplusplus\nextern "C" {\n#endif',
        "/* A function that returns an int gives 0, or one of these. */\n" + "\n".join(statuses),
        "/* The target above that runs on this CPU, or NULL if none can. */\n"
        f"const char *{name}_target(void);",
        *declarations,
        "#ifdef __cplusplus\n}\n#endif",
        "#endif\n",
    ]
    return "\n\n".join(parts)


def block_comment(lines: Sequence[str]) -> str:
    return "/* " + "\n * ".join(map(comment, lines)).replace(" \n", "\n") + "\n */"


def c_type(dtype: DType) -> str:
    return "uint16_t" if dtype.is_half else _TYPES.get(dtype, f"{dtype}_t")
