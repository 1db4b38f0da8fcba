"""Writes exported files into a folder, replacing only those of an earlier export."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from tunecli.errors import TunecliError
from tunecli.exporters.names import MARK

# A large file comes in pieces, so that it is not copied.
Content = bytes | Sequence[bytes | memoryview]


def write_files(folder: Path, files: Mapping[str, Content]) -> None:
    try:
        for path in (folder / name for name in files):
            if path.exists() and not _is_exported(path):
                raise TunecliError(f"{path} exists and is no earlier export; name another --output")
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (folder / name).unlink(missing_ok=True)  # A program may have the old library mapped.
            with (folder / name).open("wb") as file:
                file.writelines([content] if isinstance(content, bytes) else content)
    except OSError as error:
        raise TunecliError(f"cannot write to the folder {folder}: {error.strerror}") from None


def _is_exported(path: Path) -> bool:
    """Whether `MARK` is near the start of the file, or for a binary of the C header beside it."""
    if path.suffix == ".o":
        path = path.with_suffix(".h")
    elif path.suffix in (".so", ".dylib"):
        path = path.with_name(path.stem.removeprefix("lib") + ".h")
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return MARK.encode() in file.read(200)
