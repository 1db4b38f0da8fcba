"""Turns each instruction that does not affect control into a function of the threads."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from tunecli.emulator.arithmetic import TYPES, packed, semantics, unpacked
from tunecli.emulator.memory import Array, Memory, aligned
from tunecli.emulator.ptx import EmulatorError, Instruction
from tunecli.emulator.threads import Threads, reader, reinterpreted

Action = Callable[[Threads], None]

# Where each space appears among generic addresses.
_WINDOWS = {"global": 0, "shared": 1 << 60, "local": 1 << 61}
_VECTORS = {"v2": 2, "v4": 4, "v8": 8}
_ADDRESS = TYPES["s64"]


def unknown(instruction: Instruction) -> EmulatorError:
    return EmulatorError(f"unknown instruction `{instruction.text}`")


def compiled(instruction: Instruction, symbols: Mapping[str, int]) -> Action:
    special = {"mov": _move, "cvta": _convert_address, "ld": _access, "st": _access}
    action = special.get(instruction.name, _computed)(instruction, symbols)
    if instruction.predicate is None:
        return action
    condition = reader(instruction.predicate, TYPES["pred"], symbols)

    def predicated(threads: Threads) -> None:
        before = threads.active, threads.others_live
        holds = np.broadcast_to(condition(threads) != instruction.negated, threads.count)
        threads.activate(holds if before[0] is None else holds & before[0], others_live=True)
        if len(threads.numbers):
            action(threads)
        threads.activate(*before)

    return predicated


def _computed(instruction: Instruction, symbols: Mapping[str, int]) -> Action:
    found = semantics(instruction.name, instruction.modifiers)
    if found is None or len(found.operands) != len(instruction.operands) - 1:
        raise unknown(instruction)
    target, *sources = instruction.operands
    reads = [reader(text, dtype, symbols) for text, dtype in zip(sources, found.operands)]
    function = found.function
    return lambda threads: threads.write(target, function(*[read(threads) for read in reads]))


def _move(instruction: Instruction, symbols: Mapping[str, int]) -> Action:
    if len(instruction.modifiers) != 1 or instruction.modifiers[0] not in TYPES:
        raise unknown(instruction)
    dtype, (targets, sources) = TYPES[instruction.modifiers[0]], map(_listed, instruction.operands)
    part = np.dtype(f"u{dtype.itemsize // len(sources)}") if len(sources) > 1 else dtype
    reads = [reader(text, part, symbols) for text in sources]

    def move(threads: Threads) -> None:
        values = [read(threads) for read in reads]
        whole = packed(values) if len(values) > 1 else values[0]
        for name, value in zip(targets, unpacked(whole, len(targets)) if targets[1:] else [whole]):
            threads.write(name, value)

    return move


def _convert_address(instruction: Instruction, symbols: Mapping[str, int]) -> Action:
    match instruction.modifiers:
        case ["to", space, "u64"] | [space, "u64"] if space in _WINDOWS:
            shift = _WINDOWS[space] * (-1 if instruction.modifiers[0] == "to" else 1)
            target, source = instruction.operands[:2]
            read = reader(source, _ADDRESS, symbols)
            return lambda threads: threads.write(target, read(threads) + shift)
    raise unknown(instruction)


def _access(instruction: Instruction, symbols: Mapping[str, int]) -> Action:
    *options, type_name = instruction.modifiers
    if type_name not in TYPES or not {*options} <= {*_WINDOWS, *_VECTORS, "param", "nc"}:
        raise unknown(instruction)
    loading, dtype = instruction.name == "ld", TYPES[type_name]
    listed, place = instruction.operands if loading else instruction.operands[::-1]
    names = _listed(listed)
    if len(names) != _VECTORS.get(options[-1] if options else "", 1):
        raise unknown(instruction)
    base, _, offset = place.strip("[]").partition("+")
    read_base, shift = reader(base, _ADDRESS, symbols), int(offset or 0)
    if "param" in options and loading and not shift:
        return lambda threads: threads.write(listed, reinterpreted(read_base(threads), dtype))
    space = next((option for option in options if option in _WINDOWS), None)
    reads = [] if loading else [reader(name, dtype, symbols) for name in names]

    def load(threads: Threads) -> None:
        memory, addresses = _resolved(threads, space, read_base(threads) + shift)
        if names[1:] and instruction.unused:
            # LLVM reads neighbours along with what it needs, which is harmless if it is aligned.
            aligned(addresses, dtype, len(names), space or "generic")
            for n, name in enumerate(names):
                if name not in instruction.unused:
                    at = addresses + n * dtype.itemsize
                    (value,) = memory.load(at, threads.numbers, dtype, 1)
                    threads.write(name, threads.scatter(value))
            return
        for name, value in zip(names, memory.load(addresses, threads.numbers, dtype, len(names))):
            threads.write(name, threads.scatter(value))

    def store(threads: Threads) -> None:
        memory, addresses = _resolved(threads, space, read_base(threads) + shift)
        memory.store(addresses, threads.numbers, [threads.gather(r(threads)) for r in reads])

    return load if loading else store


def _resolved(threads: Threads, space: str | None, addresses: Array) -> tuple[Memory, Array]:
    addresses = threads.gather(addresses)
    if space is not None:
        return threads.spaces[space], addresses
    for name, start in reversed(_WINDOWS.items()):
        if start <= addresses.min() and addresses.max() < start + _WINDOWS["shared"]:
            return threads.spaces[name], addresses - start
    raise EmulatorError("one access reaches into several spaces, or into none")


def _listed(operand: str) -> list[str]:
    return [name.strip() for name in operand.strip("{}").split(",")]


def shared_widths(instructions: Iterator[Instruction]) -> Iterator[int]:
    """The bytes in an element of each access that may be to shared memory."""
    for each in instructions:
        if each.name in ("ld", "st") and not {"global", "local", "param"} & {*each.modifiers}:
            yield TYPES[each.modifiers[-1]].itemsize
