"""Read-only access to the serialized messages in a ROS 2 bag, except any corrupt region."""

import os
import shutil
import sqlite3
import struct
import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from rosbags.rosbag2 import Reader

from speck_flow.errors import UserError

Row = tuple[str, int, bytes]  # topic, recording time in ns, and serialized message

SUFFIXES = (".db3", ".mcap")
SQLITE_HEADER = b"SQLite format 3\0"
MAX_ROW_ID = 2**40
MCAP_MAGIC = b"\x89MCAP0\r\n"
MCAP_RECORD_HEADER = struct.Struct("<BQ")  # opcode and content length
MCAP_FOOTER, MCAP_DATA_END = 0x02, 0x0F


class SqliteFile:
    """A .db3 storage file. rosbags would skip the write-ahead log and reject a truncated file."""

    def __init__(self, path: Path, exit_stack: ExitStack) -> None:
        self.has_corrupt_region = False
        with path.open("rb") as file:
            header = file.read(100)
        if len(header) < 100 or not header.startswith(SQLITE_HEADER):
            raise UserError(f"{path} is empty or not an SQLite file", "copy it again")
        page_bytes = max(int.from_bytes(header[16:18], "big"), 1)
        page_bytes = 65_536 if page_bytes == 1 else page_bytes
        size_bytes = path.stat().st_size
        journals = [p for suffix in ("-wal", "-journal") if (p := Path(f"{path}{suffix}")).exists()]
        self.is_truncated = bool(journals) or size_bytes < page_bytes * int.from_bytes(
            header[28:32], "big"
        )
        uri = f"{path.resolve().as_uri()}?immutable=1"
        if self.is_truncated:  # SQLite's recovery writes to the file, so open a copy
            directory = exit_stack.enter_context(tempfile.TemporaryDirectory(prefix="speck_flow-"))
            for source in (path, *journals):
                shutil.copyfile(source, Path(directory, source.name))
            os.truncate(Path(directory, path.name), size_bytes - size_bytes % page_bytes)
            uri = Path(directory, path.name).as_uri()
        self._database = exit_stack.enter_context(closing(sqlite3.connect(uri, uri=True)))
        try:
            self._database.execute("PRAGMA writable_schema = ON")  # opens a file with pages missing
            self._database.execute("SELECT id, name, type FROM topics LIMIT 1")
        except sqlite3.DatabaseError as error:
            raise UserError(f"{path} holds no ROS 2 messages ({error})", "copy it again") from None
        topics = list(self._scan_table("topics", "name, type"))
        self._names = {topic_id: name for topic_id, name, _ in topics}
        self.types: dict[str, str] = {name: message_type for _, name, message_type in topics}

    def read_rows(self, topics: Collection[str]) -> Iterator[Row]:
        """Yield the rows of `topics` in write order, which is immune to wall clock jumps."""
        topic_ids = ",".join(str(int(n)) for n, name in self._names.items() if name in topics)
        # Filtering in WHERE would hide the ID at which a corrupt region starts.
        columns = f"topic_id, timestamp, CASE WHEN topic_id IN ({topic_ids}) THEN data END"
        for _, topic_id, t_ns, raw in self._scan_table("messages", columns):
            if raw is not None:
                yield self._names[topic_id], t_ns, raw

    def _scan_table(self, table: str, columns: str) -> Iterator[tuple[Any, ...]]:
        """Yield the ID and `columns` of each readable row of `table`, skipping corrupt pages."""
        query = f"SELECT id, {columns} FROM {table} WHERE id >= ? ORDER BY id"
        first_id = last_id = 0
        while True:
            try:
                for row in self._database.execute(query, (first_id,)):
                    last_id = row[0]
                    yield row
                return
            except sqlite3.DatabaseError:
                # sqlite3 reads one row ahead, and discards the intact row before the error.
                # `first_id` guarantees progress if `last_id` is itself corrupt.
                if not (row := self._find_readable_row(query, max(first_id, last_id + 1))):
                    self.is_truncated = True
                    return
                first_id, last_id = row[0] + 1, row[0]
                yield row

    def _find_readable_row(self, query: str, first_id: int) -> tuple[Any, ...] | None:
        """Probe `query` at growing distances from `first_id`, and return the first row found."""
        distance = 0
        while (row_id := first_id + distance) < MAX_ROW_ID:
            with suppress(sqlite3.DatabaseError):
                row = self._database.execute(f"{query} LIMIT 1", (row_id,)).fetchone()
                if row is None or row_id <= row[0] < MAX_ROW_ID:
                    self.has_corrupt_region |= bool(row and distance)
                    return row
            distance += 1 + distance // 16
        return None


class McapFile:
    """An .mcap storage file. A truncated one is read up to its last complete chunk."""

    has_corrupt_region = False

    def __init__(self, path: Path, exit_stack: ExitStack) -> None:
        with path.open("rb") as file:
            file.seek(max(path.stat().st_size - len(MCAP_MAGIC), 0))
            self.is_truncated = file.read() != MCAP_MAGIC
        readable_path = _copy_complete_mcap_records(path, exit_stack) if self.is_truncated else path
        remedy = "copy it again, or repair it with `mcap recover`"
        try:
            self._reader = exit_stack.enter_context(Reader(readable_path))
        except Exception as error:  # rosbags passes on the errors of each decompressor
            raise UserError(f"{path} is corrupt ({error})", remedy) from None
        self.types = {c.topic: c.msgtype for c in self._reader.connections}
        if self.is_truncated and not self._reader.message_count:
            raise UserError(f"{path} is truncated before its first message", remedy)

    def read_rows(self, topics: Collection[str]) -> Iterator[Row]:
        """Yield the rows of `topics` in timestamp order, up to the first corrupt chunk."""
        if connections := [c for c in self._reader.connections if c.topic in topics]:
            try:
                for connection, t_ns, raw in self._reader.messages(connections):
                    yield connection.topic, t_ns, raw
            except Exception:  # as in __init__
                self.is_truncated = True


def _copy_complete_mcap_records(path: Path, exit_stack: ExitStack) -> Path:
    """Return a temporary copy of the truncated MCAP file `path`, terminated without an index."""
    directory = exit_stack.enter_context(tempfile.TemporaryDirectory(prefix="speck_flow-"))
    copy_path, size_bytes = Path(directory, path.name), path.stat().st_size
    shutil.copyfile(path, copy_path)
    with copy_path.open("r+b") as file:
        offset = len(MCAP_MAGIC)
        while offset + MCAP_RECORD_HEADER.size <= size_bytes:
            file.seek(offset)
            opcode, length = MCAP_RECORD_HEADER.unpack(file.read(MCAP_RECORD_HEADER.size))
            if opcode in (0, MCAP_DATA_END) or file.tell() + length > size_bytes:
                break
            offset = file.tell() + length
        file.seek(offset)
        file.truncate()
        for opcode, length in ((MCAP_DATA_END, 4), (MCAP_FOOTER, 20)):
            file.write(MCAP_RECORD_HEADER.pack(opcode, length) + bytes(length))
        file.write(MCAP_MAGIC)
    return copy_path


def find_bag_files(path: Path) -> list[Path]:
    """Return the storage files at `path` in recording order, or [] if it is not a bag.

    `path` is a bag directory, a directory that contains `bag`, or one storage file.
    """
    if not path.exists():
        raise UserError(f"there is no {path}", "check the path")
    directory = path / "bag" if (path / "bag").is_dir() else path
    files = [p for p in (directory.iterdir() if path.is_dir() else [path]) if p.suffix in SUFFIXES]
    return sorted(files, key=lambda p: (len(p.name), p.name))  # bag_9 comes before bag_10


def open_storage_file(path: Path, exit_stack: ExitStack) -> SqliteFile | McapFile:
    """Open the .db3 or .mcap file at `path`. `exit_stack` closes it."""
    return (SqliteFile if path.suffix == ".db3" else McapFile)(path, exit_stack)
