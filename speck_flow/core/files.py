"""Output path validation and atomic writes. An output replaces only a file of its own type."""

import errno
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from speck_flow.core.file_types import FileType, identify_file
from speck_flow.errors import UserError

NO_SPACE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def check_writable(path: Path, file_type: FileType | None = None) -> None:
    """Raise a `UserError` if an output cannot be written to `path`. Call it before slow work.

    Args:
        path: The output file.
        file_type: The output's type, which an existing file must have. If None, an existing file
            must be of a type that some command outputs.
    """
    _check_location(path)
    if not path.exists() or not path.stat().st_size:
        return
    existing_type = identify_file(path)
    if not (existing_type == file_type if file_type else existing_type.is_output):
        raise UserError(
            f"the output would overwrite the {existing_type.name} {path}, "
            "which is not an earlier output of this command",
            "give another name, or delete that file",
        )


def check_output_path(path: Path, suffixes: Collection[str]) -> None:
    """Raise a `UserError` unless `path` is writable and has one of the lower-case `suffixes`."""
    if path.suffix.lower() not in suffixes:
        raise UserError(f"cannot write {path}", f"end its name in one of: {', '.join(suffixes)}")
    check_writable(path)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that is renamed to `path` only if the block succeeds.

    Raises:
        UserError: The disk is full, or `path` holds a file of another type than the new one.
    """
    _check_location(path)
    temporary_path = path.with_name(f".{path.stem}.{os.getpid()}.partial{path.suffix}")
    try:
        yield temporary_path
        if path.exists():
            check_writable(path, identify_file(temporary_path))
        temporary_path.replace(path)
    except Exception as error:
        if write_error := _find_write_error(error, temporary_path):
            raise make_write_error(path, write_error) from None
        raise
    finally:
        if temporary_path.exists():  # on a read-only file system, unlink fails even without a file
            temporary_path.unlink()


def make_write_error(path: Path, error: OSError) -> UserError:
    """Return the `UserError` for an `error` that occurred while writing `path`."""
    remedy = "free some space" if error.errno in NO_SPACE_ERRNOS else "check its directory"
    return UserError(
        f"cannot write {path} ({error.strerror or error})", f"{remedy}, or give another path"
    )


def _find_write_error(error: BaseException | None, path: Path) -> OSError | None:
    """Search the chain of `error`, because PyAV and torch raise their own errors on closing."""
    while error and not isinstance(error, UserError):
        if isinstance(error, OSError) and (
            error.errno in NO_SPACE_ERRNOS or error.filename == str(path)
        ):
            return error
        error = error.__context__
    return None


def _check_location(path: Path) -> None:
    if path.is_dir():
        raise UserError(f"{path} is a directory", "give a file name")
    if not path.parent.is_dir():
        raise UserError(f"the directory {path.parent} does not exist", "create it first")
    if path.exists() and not path.is_file():
        raise UserError(f"{path} is not a regular file", "give a file name")
