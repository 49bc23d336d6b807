"""Compiles C that implements firenet.h, and runs it on the host or on rv32imac under QEMU."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from speck_flow.errors import UserError
from speck_flow.export.c_source import SOURCE_DIRECTORY

RV32_CC, RV32_SIZE, QEMU = (
    "riscv64-unknown-elf-gcc",
    "riscv64-unknown-elf-size",
    "qemu-system-riscv32",
)
RV32_PACKAGES = "gcc-riscv64-unknown-elf picolibc-riscv64-unknown-elf qemu-system-misc"
FLAGS = ("-std=c99", "-O2")
RV32_FLAGS = ("-march=rv32imac", "-mabi=ilp32", "--specs=picolibc.specs")
# QEMU's `virt` board starts at 0x80000000.
RV32_LINK = (
    "--oslib=semihost",
    "--crt0=semihost",
    "-Wl,--defsym=__flash=0x80000000,--defsym=__flash_size=0x1000000",
    "-Wl,--defsym=__ram=0x81000000,--defsym=__ram_size=0x1f000000,--defsym=__stack_size=0x10000",
)
# With -icount shift=0, minstret is an exact instruction count.
QEMU_FLAGS = "-M virt -m 512M -bios none -nic none -display none -monitor none -serial none"
QEMU_FLAGS += " -semihosting -icount shift=0 -kernel"


class RunResult(NamedTuple):
    flow: np.ndarray  # (step, 2, row, column)
    instructions: np.ndarray  # (step,), counted on rv32 only


def find_missing_host_tools() -> str:
    """Return a message if the host's C compiler is missing, otherwise an empty string."""
    return "" if shutil.which("cc") else "there is no cc; install a C compiler"


def find_missing_rv32_tools() -> str:
    """Return a message if the RISC-V toolchain is missing, otherwise an empty string."""
    if all(map(shutil.which, (RV32_CC, RV32_SIZE, QEMU))):
        specs = run_command([RV32_CC, "-print-file-name=picolibc.specs"]).strip()
        if os.path.isabs(specs):
            return ""
    return f"there is no RISC-V toolchain; on Debian, run: apt-get install {RV32_PACKAGES}"


def run_c(directory: Path, counts: np.ndarray, rv32: bool) -> RunResult:
    """Compile and run all C files in `directory`.

    Args:
        directory: Contains an implementation of firenet.h.
        counts: Event counts (step, 2, row, column), with the dtype of `firenet_count_t`.
        rv32: Whether to run under QEMU instead of on the host.
    """
    with tempfile.TemporaryDirectory() as temporary_directory:
        work_directory = Path(temporary_directory)
        compiler = [RV32_CC, *RV32_FLAGS, *RV32_LINK] if rv32 else ["cc"]
        sources = [SOURCE_DIRECTORY / "runner.c", *_list_sources(directory)]
        run_command(
            [*compiler, *FLAGS, "-I", directory.resolve(), *sources, "-lm", "-o", "runner"],
            work_directory,
        )
        counts.tofile(work_directory / "counts.bin")
        run_command(
            [QEMU, *QEMU_FLAGS.split(), "runner"] if rv32 else [work_directory / "runner"],
            work_directory,
        )
        flow = np.fromfile(
            work_directory / "flow.bin", np.int16 if counts.dtype == np.uint8 else np.float32
        )
        return RunResult(
            flow.reshape(counts.shape), np.fromfile(work_directory / "instructions.bin", np.uint64)
        )


def measure_rv32_bytes(directory: Path) -> dict[str, int]:
    """Return the flash and RAM use of the C in `directory`, without I/O buffers, stack or heap."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_command(
            [RV32_CC, *RV32_FLAGS, *FLAGS, "-c", *_list_sources(directory)],
            Path(temporary_directory),
        )
        totals = run_command(
            [RV32_SIZE, "--totals", *Path(temporary_directory).glob("*.o")]
        ).splitlines()[-1]
    text, data, bss = map(int, totals.split()[:3])
    return {"flash_bytes": text + data, "ram_bytes": data + bss}


def run_command(command: list[str | Path], directory: Path | None = None, remedy: str = "") -> str:
    """Run `command` in `directory` and return its output. On failure, raise with `remedy`."""
    result = subprocess.run(
        command,
        cwd=directory,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )
    if result.returncode:
        lines = (result.stderr or result.stdout).strip().splitlines() or [
            f"status {result.returncode}"
        ]
        cause = next((line for line in reversed(lines) if "error" in line.lower()), lines[-1])
        remedy = remedy or "check that it is completely installed"
        raise UserError(f"{Path(command[0]).name} failed ({cause.strip()[:300]})", remedy)
    return result.stdout


def _list_sources(directory: Path) -> list[Path]:
    return sorted(directory.resolve().glob("*.c"))
