"""Set-up steps that show progress, keep a log, and run again only when their inputs change."""

import hashlib
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


def print_progress(text: str, end: str = "\n") -> None:
    # Standard output is reserved for the command, which may print JSON.
    print(text, end=end, file=sys.stderr, flush=True)


def hash_inputs(paths: Iterable[Path], *strings: str) -> str:
    """Return a SHA-256 digest of `strings`, and of the names and contents of `paths`."""
    digest = hashlib.sha256(" ".join(strings).encode())
    for path in sorted(paths):
        digest.update(str(path).encode() + path.read_bytes())
    return digest.hexdigest()


class SetupStep:
    """A step with a stamp file and a log in `directory`. `inputs` is its cache key."""

    def __init__(self, directory: Path, name: str, inputs: str) -> None:
        self._stamp, self._log = directory / f"{name}.done", directory / f"{name}.log"
        self._inputs = inputs

    @property
    def is_outdated(self) -> bool:
        return not self._stamp.exists() or self._stamp.read_text() != self._inputs

    @contextmanager
    def track_progress(self, title: str) -> Iterator[None]:
        """Print `title` and the duration, and write the stamp file if the block succeeds."""
        print_progress(f"[set-up] {title} ", end="")
        self._stamp.unlink(missing_ok=True)
        self._log.write_text("")
        start_s = time.monotonic()
        yield
        self._stamp.write_text(self._inputs)
        print_progress(f" {time.monotonic() - start_s:.0f} s")

    def run(self, *command: object, environment: dict[str, str] | None = None) -> None:
        """Run `command` with its output in the log. On failure, print the log's tail and exit."""
        with self._log.open("a") as log:
            arguments = [str(argument) for argument in command]
            process = subprocess.Popen(arguments, stdout=log, stderr=log, env=environment)
            while process.poll() is None:
                try:
                    process.wait(3)
                except subprocess.TimeoutExpired:
                    print_progress(".", end="")
        if process.returncode:
            print_progress(
                "\n" + "\n".join(self._log.read_text(errors="replace").splitlines()[-20:])
            )
            sys.exit(f"./run: this step failed; the full log is {self._log}")
