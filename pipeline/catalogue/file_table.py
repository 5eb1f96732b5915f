"""The file table: what was last seen of each of the user's files, kept in SQLite between runs.

It saves opening files again, and it is how a run knows what an unplugged drive held. It lies in the store,
which may be on NFS, so it uses SQLite's rollback journal and short transactions, and no write-ahead log.
Every row has a checksum. A damaged table is started afresh, which costs only some work done again.
"""

import json
import marshal
import os
import sqlite3
import time
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from functools import partial
from itertools import groupby, repeat
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import Any, NamedTuple

from xxhash import xxh32_intdigest

from acp_retrieval.errors import UserError
from acp_retrieval.features.decoding.formats import READERS_VERSION
from acp_retrieval.features.files import digest
from acp_retrieval.pipeline import migrations
from acp_retrieval.pipeline.collections.folder import FolderIdentity
from acp_retrieval.pipeline.collections.stamps import size_of

FORMAT_VERSION = 1
FILE_TABLE = "fingerprints/files.sqlite"
NOT_MEDIA = "other"

# The topics of cached answers. The keys of the first three start with a file's hash.
PROBES, PAIRS, MISREAD = f"probes-{READERS_VERSION}", "pairs", "misread"
UNDECODABLE, SUPPLIED, _FOLDERS = f"undecodable-{READERS_VERSION}", "supplied", "folders"

_SAVE_SECONDS = 20
_LOCK_SECONDS = 60
_MARSHAL_VERSION = 2  # the last that gives equal bytes for equal values
_OUT_OF_REACH = tuple(f"SQLITE_{name}" for name in ("BUSY", "CANTOPEN", "FULL", "IOERR", "READONLY"))
_SCHEMA = f"""
    CREATE TABLE IF NOT EXISTS files (
        collection, name, stamp, content, kind, date, taken, checksum, PRIMARY KEY (collection, name)
    ) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS answers (topic, key, value, checksum, PRIMARY KEY (topic, key)) WITHOUT ROWID;
    PRAGMA user_version = {FORMAT_VERSION};
"""


class FileRecord(NamedTuple):
    name: str  # in its collection
    stamp: bytes  # its stamp, then the target of any link that led to it. While both hold, so does the rest
    content: str  # a hash of its bytes
    kind: str  # a `Kind`, or NOT_MEDIA. Empty if only the hash is known
    date: str  # as `Item.date`
    taken: int  # 1 if the date is from its metadata, and 0 if it is the modification time


_FILE_COLUMNS = ", ".join(FileRecord._fields)


class FileTable:
    """A collection goes by its real path, `root`. Changes are written by `save`, and every few seconds."""

    def __init__(self, store: Path, writable: bool) -> None:
        self.writable = writable
        self._store, self._path = store, store / FILE_TABLE
        self._files: dict[str, dict[str, FileRecord]] = {}
        self._answers: dict[str, dict[str, Any]] = {}
        self._changes: list[tuple[str, tuple[Any, ...]]] = []  # statements, with their parameters
        self._saved_at = time.monotonic()

    def files(self, root: str) -> dict[str, FileRecord]:
        """The collection's records, by name."""
        if root not in self._files:
            rows = self._select("files", _FILE_COLUMNS, collection=_collection(root))
            records = map(partial(tuple.__new__, FileRecord), rows)  # `_make`, at twice its speed
            files = self._files[root] = dict(zip(map(itemgetter(0), rows), records, strict=True))
            for name in [name for name in files if isinstance(name, bytes)]:
                files[os.fsdecode(name)] = files.pop(name)._replace(name=os.fsdecode(name))
            if not files and not self.folders(root):
                earlier, mounts = migrations.fingerprints(self._store, root)
                self.put_files(root, map(FileRecord._make, earlier))
                self.put_folders(root, dict.fromkeys(mounts, FolderIdentity(0, True)))
        return self._files[root]

    def file(self, root: str, name: str) -> FileRecord | None:
        """One saved record, without reading the others."""
        rows = self._select("files", _FILE_COLUMNS, collection=_collection(root), name=_storable(name))
        return FileRecord(name, *rows[0][1:]) if rows else None

    def put_files(self, root: str, records: Iterable[FileRecord]) -> None:
        files, collection = self.files(root), _collection(root)
        for record in records:
            if files.get(record.name) != record:
                files[record.name], row = record, (_storable(record.name), *record[1:])
                self._change(
                    "REPLACE INTO files VALUES (?,?,?,?,?,?,?,?)", collection, *row, _checksum([row])
                )

    def delete_files(self, root: str, names: Iterable[str]) -> None:
        files, collection = self.files(root), _collection(root)
        for name in names:
            del files[name]
            self._change("DELETE FROM files WHERE collection = ? AND name = ?", collection, _storable(name))

    def folders(self, root: str) -> dict[str, FolderIdentity]:
        """The collection's folders, as they were when they held its files. Empty if it was never seen."""
        stored = self.answers(_FOLDERS).get(json.dumps(root), {})
        return {name: FolderIdentity(*identity) for name, identity in stored.items()}

    def put_folders(self, root: str, folders: dict[str, FolderIdentity]) -> None:
        self.put_answer(_FOLDERS, json.dumps(root), {name: list(each) for name, each in folders.items()})

    def contents(self) -> set[str]:
        """The hashes of the files of every collection."""
        query = f"SELECT content FROM files WHERE collection NOT IN ({','.join('?' * len(self._files))})"
        others = self._transact(lambda database: [*database.execute(query, [*map(_collection, self._files)])])
        loaded = (map(attrgetter("content"), records.values()) for records in self._files.values())
        return set(map(itemgetter(0), others)).union(*loaded)

    def sizes(self) -> set[int]:
        """The sizes of the files of every collection."""
        query = "SELECT DISTINCT substr(stamp, 1, 8) FROM files"
        return {size_of(start) for (start,) in self._transact(lambda database: [*database.execute(query)])}

    def answers(self, topic: str) -> dict[str, Any]:
        """What has been worked out on a topic, such as each video's length, by key."""
        if topic not in self._answers:
            rows = self._select("answers", "key, value", topic=topic)
            self._answers[topic] = {key: json.loads(value) for key, value in rows}
            for key, value in () if rows else migrations.answers(self._store, topic).items():
                self.put_answer(topic, key, value)
        return self._answers[topic]

    def put_answer(self, topic: str, key: str, value: Any) -> None:
        """None deletes the answer."""
        answers = self.answers(topic)
        if answers.get(key) == value:
            return
        if value is None:
            del answers[key]
            self._change("DELETE FROM answers WHERE topic = ? AND key = ?", topic, key)
        else:
            answers[key], row = value, (key, json.dumps(value))
            self._change("REPLACE INTO answers VALUES (?,?,?,?)", topic, *row, _checksum([row]))

    def prune(self, keep: set[str]) -> None:
        """Forget the collections that no longer exist, but those to `keep`, and answers about no file."""
        for root in map(json.loads, list(self.answers(_FOLDERS))):
            if root not in keep and not Path(root).is_dir():
                self._change("DELETE FROM files WHERE collection = ?", _collection(root))
                self.put_answer(_FOLDERS, json.dumps(root), None)
        self.save()
        held = self.contents()
        for topic in (PROBES, PAIRS, MISREAD):
            for key in [key for key in self.answers(topic) if key[:32] not in held]:
                self.put_answer(topic, key, None)
        self.save()

    def save(self) -> None:
        """Changes that cannot be written are lost. The stage that needs the store reports a full disk."""

        def write(database: sqlite3.Connection) -> list[Any]:
            database.executescript(f"BEGIN IMMEDIATE; {_SCHEMA}")
            for statement, same in groupby(self._changes, itemgetter(0)):
                database.executemany(statement, map(itemgetter(1), same))
            return []

        if self._changes:
            self._transact(write, create=True)
        self._changes.clear()
        self._saved_at = time.monotonic()

    def _change(self, statement: str, *parameters: Any) -> None:
        if self.writable:
            self._changes.append((statement, parameters))
            if time.monotonic() - self._saved_at > _SAVE_SECONDS:
                self.save()

    def _select(self, table: str, columns: str, **equal: str | bytes) -> list[tuple[Any, ...]]:
        """The rows whose columns have some values. None of them if their checksums do not add up."""

        def read(database: sqlite3.Connection) -> list[Any]:
            database.execute("BEGIN")
            where = f"FROM {table} WHERE " + " AND ".join(f"{column} = :{column}" for column in equal)
            rows = database.execute(f"SELECT {columns} {where}", equal).fetchall()
            (expected,) = database.execute(f"SELECT sum(checksum) {where}", equal).fetchone()
            if _checksum(rows) != (expected or 0):
                raise sqlite3.DatabaseError
            return rows

        return self._transact(read)

    def _transact(self, work: Callable[[sqlite3.Connection], list[Any]], create: bool = False) -> list[Any]:
        """The rows that `work` gives, or none if the table is missing, damaged or out of reach."""
        address = f"{self._path.as_uri()}?mode={'rwc' if create else 'rw'}"
        try:
            if create:
                self._path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(address, timeout=_LOCK_SECONDS, uri=True)) as database, database:
                (version,) = database.execute("PRAGMA user_version").fetchone()
                if version > FORMAT_VERSION:
                    raise UserError(f"{self._path} is from a newer acp-retrieval. Upgrade, or delete it.")
                return work(database) if version or create else []
        except (sqlite3.Error, UnicodeDecodeError) as error:
            if self.writable and not getattr(error, "sqlite_errorname", "").startswith(_OUT_OF_REACH):
                with suppress(OSError):
                    self._path.unlink()
        except OSError:
            pass
        return []


def _collection(root: str) -> str:
    return digest(json.dumps(root))[:12]


def _storable(name: str) -> str | bytes:
    """SQLite's text is UTF-8, which a file's name need not be."""
    return name if name.isascii() or name.isprintable() else os.fsencode(name)


def _checksum(rows: list[tuple[Any, ...]]) -> int:
    """The sum of the rows' own checksums, so that one row can change without reading the others."""
    return sum(map(xxh32_intdigest, map(marshal.dumps, rows, repeat(_MARSHAL_VERSION))))
