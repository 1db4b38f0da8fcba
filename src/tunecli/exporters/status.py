"""What exported functions return."""

from enum import IntEnum


class Status(IntEnum):
    """Released programs compare with these numbers, so they never change."""

    NO_MEMORY = 1
    BAD_SIZES = 2
    BAD_WEIGHTS = 3
    NO_FILE = 4
    UNSUPPORTED_CPU = 5

    @property
    def operand(self) -> str:
        """As LLVM writes it."""
        return f"i32 {self.value}"


def status_macros(name: str) -> list[str]:
    """Their names in the header of the export `name`, which no parameter may have."""
    return [f"{name}_{status.name}" for status in Status]
