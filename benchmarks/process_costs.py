"""A process's CPU time and memory, from Linux's /proc."""

import os
from pathlib import Path


def read_cpu_time_s(pid):
    """Return the user and kernel CPU time of all threads of process `pid`."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def read_memory_mb(pid):
    """Return the RSS and PSS of `pid`. RSS counts shared pages in full, and PSS in proportion."""
    rows = map(str.split, Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines())
    kib = {row[0]: row[1] for row in rows}
    return {name.lower(): int(kib[f"{name}:"]) * 1024e-6 for name in ("Rss", "Pss")}
