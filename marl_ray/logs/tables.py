"""Parquet and CSV files as people save them, in chunks of clean columns. Errors name the file and the row."""

import csv
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from marl_ray.data.spec import Spec
from marl_ray.support.errors import InputError, suggest

KEYS = ("episode", "step", "agent")
FLAGS = ("terminated", "truncated")
VECTORS = ("observation", "action", "mask")
CHUNK_BYTES, CHUNK_ROWS = 4 * 2**20, 16_384
TRUE, FALSE = ("true", "1", "1.0", "yes"), ("false", "0", "0.0", "no", "")
SPEC_KEY = b"marl_ray.spec"  # in the metadata of a file that `record` wrote


class Chunk(NamedTuple):
    rows: np.ndarray  # their numbers in the file, as a spreadsheet shows them
    episode: pa.Array  # text, as is the next
    agent: pa.Array
    step: np.ndarray
    reward: np.ndarray  # NaN where there is none
    flags: np.ndarray  # [rows, 2]
    vectors: dict[str, np.ndarray]  # each [rows, numbers], with NaN where there is none


def find_files(location: str) -> list[Path]:
    path = Path(location).expanduser()
    if not path.exists():
        raise InputError(f"there is no dataset at {location}.")
    found = [it for it in sorted(path.rglob("*")) if it.suffix.lower() in (".parquet", ".csv") and it.is_file()]
    # Jupyter keeps an old copy of each file that it has opened in a hidden folder.
    found = [it for it in found if not any(name.startswith(".") for name in it.relative_to(path).parts)]
    if path.is_dir() and not found:
        raise InputError(f"{location} holds no .parquet or .csv file.")
    return found or [path]


def recorded_spec(file: Path) -> Spec | None:
    with _reading(file):
        metadata = pyarrow.parquet.read_schema(file).metadata if file.suffix.lower() == ".parquet" else None
    return Spec.from_json(json.loads(metadata[SPEC_KEY])) if metadata and SPEC_KEY in metadata else None


def read_chunks(file: Path) -> Iterator[Chunk]:
    parquet = file.suffix.lower() == ".parquet"
    with _reading(file):
        first = 1 if parquet else 2
        for batch in (_parquet_batches if parquet else _csv_batches)(file):
            yield _Cleaner(file, batch, first).chunk()
            first += len(batch)


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError, pa.ArrowException) as error:
        raise InputError(f"cannot read {file}: {str(error).splitlines()[0]}") from None


def _parquet_batches(file: Path) -> Iterator[pa.RecordBatch]:
    """With `pre_buffer`, Arrow would keep all that it has read."""
    return pyarrow.parquet.ParquetFile(file, pre_buffer=False, buffer_size=CHUNK_BYTES).iter_batches(CHUNK_ROWS)


def _csv_batches(file: Path) -> Iterator[pa.RecordBatch]:
    """All as text, since a type that is guessed from the first rows may not hold."""
    with file.open("rb") as stream:
        start = stream.read(CHUNK_BYTES)
    encoding = "utf-16" if start[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8"
    header = (start.decode(encoding, "replace").lstrip("\ufeff").splitlines() or [""])[0]
    delimiter = max(",;\t", key=header.count)
    names = next(csv.reader([header], delimiter=delimiter), [])
    if not names:
        raise InputError(f"{file} does not start with a row of column names.")
    reader = pyarrow.csv.open_csv(
        file,
        pyarrow.csv.ReadOptions(column_names=names, skip_rows=1, block_size=CHUNK_BYTES, encoding=encoding),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            ignore_empty_lines=False,  # they count in the numbers of rows
            newlines_in_values=True,
            invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )
    for batch in reader:
        yield batch.replace_schema_metadata({"decimal": "," if delimiter != "," else "."})


class _Cleaner:
    def __init__(self, file: Path, batch: pa.RecordBatch, first: int) -> None:
        self._file, self._comma = file, (batch.schema.metadata or {}).get(b"decimal") == b","
        names = [name.strip().lower().replace("action_mask", "mask") for name in batch.schema.names]
        wanted = re.compile(rf"{'|'.join((*KEYS, *FLAGS, 'reward'))}|({'|'.join(VECTORS)})(_\d+)?")
        if twice := [name for name in names if names.count(name) > 1 and wanted.fullmatch(name)]:
            raise InputError(f"{file} has two columns named {twice[0]}.")
        self._columns = {name: it for name, it in zip(names, batch.columns, strict=True) if wanted.fullmatch(name)}
        for name in (*KEYS, *VECTORS[:2], "reward", *FLAGS):
            if name not in self._columns and f"{name}_0" not in self._columns:
                raise InputError(f"{file} has no column {name}. {suggest(name, names)}")
        filled = np.any([self._text(name).to_numpy(zero_copy_only=False) != "" for name in KEYS], 0)
        self._columns = {name: column.filter(filled) for name, column in self._columns.items()}
        self._rows = first + np.flatnonzero(filled)

    def chunk(self) -> Chunk:
        for name in KEYS:
            self._refuse(pc.equal(self._text(name), "").to_numpy(zero_copy_only=False), f"has no {name}")
        step = self._numbers("step")
        self._refuse(step % 1 != 0, "has a step that is not a whole number")
        vectors = {name: self._vector(name) for name in VECTORS}
        flags = np.stack([self._flags(name) for name in FLAGS], 1)
        episode, agent = (pc.replace_substring_regex(self._text(it), r"^(-?\d+)\.0$", r"\1") for it in KEYS[::2])
        return Chunk(self._rows, episode, agent, step.astype(np.int64), self._numbers("reward"), flags, vectors)

    def _text(self, name: str) -> pa.Array:
        return pc.utf8_trim_whitespace(self._columns[name].cast(pa.string())).fill_null("")

    def _numbers(self, name: str) -> np.ndarray:
        column = self._columns[name]
        if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
            text = pc.utf8_lower(pc.replace_substring(self._text(name), ",", ".") if self._comma else self._text(name))
            for word, number in (("true", "1"), ("false", "0"), ("", "nan")):
                text = pc.if_else(pc.equal(text, word), number, text)
            plain = pc.match_substring_regex(text, r"^([-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan)$")
            self._refuse(~plain.to_numpy(zero_copy_only=False), f"has something other than a number under {name}")
            column = text
        return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)

    def _flags(self, name: str) -> np.ndarray:
        text = pc.utf8_lower(self._text(name))
        true, false = (pc.is_in(text, pa.array(it)).to_numpy(zero_copy_only=False) for it in (TRUE, FALSE))
        self._refuse(~(true | false), f"has neither true nor false under {name}")
        return true

    def _vector(self, name: str) -> np.ndarray:
        if (column := self._columns.get(name)) is None:
            count = sum(it.startswith(f"{name}_") for it in self._columns)
            if lacking := [it for it in range(count) if f"{name}_{it}" not in self._columns]:
                raise InputError(f"{self._file} has no column {name}_{lacking[0]}, though it has later ones.")
            return np.reshape([self._numbers(f"{name}_{it}") for it in range(count)], (count, len(self._rows))).T
        if not hasattr(column.type, "value_type"):
            return self._numbers(name)[:, None]
        lengths = pc.list_value_length(column).fill_null(0).to_numpy()
        found = np.full((len(lengths), lengths.max(initial=0)), np.nan)
        numbers = column.flatten().cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        found[np.arange(found.shape[1]) < lengths[:, None]] = numbers
        return found

    def _refuse(self, wrong: np.ndarray, what: str) -> None:
        if wrong.any():
            raise InputError(f"{self._file}, row {self._rows[wrong.argmax()]:,} {what}.")
