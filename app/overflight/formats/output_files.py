"""Files that are written completely or not at all, and the error for a write that fails."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

from overflight.schema.validation import InputError


class WriteError(OSError):
    """The file system rejected a write. `filename` describes the destination for the user."""

    def __str__(self) -> str:
        return f"cannot write {self.filename}: {self.strerror}"


@contextmanager
def report_write_errors(destination: str) -> Iterator[None]:
    """Raise an OSError of the block as a WriteError that names `destination`."""
    try:
        yield
    except WriteError:
        raise
    except OSError as error:
        raise WriteError(error.errno, error.strerror or str(error), destination) from None


def report_temporary_write_errors() -> AbstractContextManager[None]:
    """Return `report_write_errors` for the system's temporary directory."""
    return report_write_errors(f"temporary files in {gettempdir()} (set TMPDIR to change it)")


@contextmanager
def create_temporary_directory() -> Iterator[Path]:
    """Yield a directory that is deleted on exit. An OSError in the block is a WriteError."""
    with report_temporary_write_errors(), TemporaryDirectory(prefix="overflight-") as directory:
        yield Path(directory)


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds, and is deleted if not.

    A device or a named pipe cannot be replaced, so its own path is yielded.
    """
    target = Path(os.path.realpath(path))
    if target.is_dir() or not target.parent.is_dir():
        cause = "it is a directory" if target.is_dir() else "there is no directory {parent}"
        template = "cannot write {path}: " + cause
        raise InputError("invalid_output_path", template, path=str(path), parent=str(path.parent))
    with report_write_errors(str(path)):
        if path.exists() and not path.is_file():
            yield path
            return
        with TemporaryDirectory(dir=target.parent, prefix=".overflight-") as directory:
            temporary_path = Path(directory, target.name)
            yield temporary_path
            if target.exists():
                temporary_path.chmod(target.stat().st_mode)
            temporary_path.replace(target)
