"""From Arrow's tables to our columns, by ways that do not make Arrow import pandas."""

import contextlib
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from minigrad.data.downloads import check_size
from minigrad.data.frames import Coded

TEXT = pa.dictionary(pa.int32(), pa.string())
Cells = dict[str, np.ndarray | Coded]  # for each column, its numbers or its text


def to_cells(table: pa.Table) -> Cells:
    """Convert a table whose columns are float64, or `TEXT` with no nulls."""
    if not table.num_rows:
        raise ValueError("the file has no rows of data")
    names, floats = table.column_names, [field.name for field in table.schema if field.type != TEXT]
    columns: Cells = {}
    if floats:
        blocks = (batch.to_tensor(null_to_nan=True, row_major=False) for batch in table.select(floats).to_batches())
        numbers, start = np.empty((len(floats), table.num_rows)), 0
        for block in blocks:
            numbers[:, start : start + block.shape[0]] = block.to_numpy().T
            start += block.shape[0]
        columns.update(zip(floats, numbers, strict=True))
    for name in set(names) - set(floats):
        column = table[name].combine_chunks()
        columns[name] = Coded(column.dictionary.to_pylist(), np.from_dlpack(column.indices))
    return {name: columns[name] for name in names}


def coded_from_bytes(cells: bytearray) -> Coded:
    """Code UTF-8 cells that are each followed by the byte 0."""
    ends = np.flatnonzero(np.frombuffer(cells, np.uint8) == 0) + 1
    offsets = np.concatenate([[0], ends]).astype(np.int32)
    column = pa.StringArray.from_buffers(len(ends), pa.py_buffer(offsets), pa.py_buffer(cells)).dictionary_encode()
    return Coded([cell[:-1] for cell in column.dictionary.to_pylist()], np.from_dlpack(column.indices))


def read_parquet(content: bytes, is_text: Callable[[str], bool]) -> Cells:
    """Give numbers as they are, unless `is_text` says so of their column, and all else as text."""
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(pa.BufferReader(content))
        check_size(file.metadata.num_rows * file.metadata.num_columns)
        table = file.read()
        return to_cells(pa.table({name: _plain(table[name], is_text(name)) for name in table.column_names}))
    except (pa.ArrowException, OSError, KeyError) as error:
        raise ValueError(f"the Parquet file is damaged or cut short, or its columns are not flat ({error})") from None


def _plain(column: pa.ChunkedArray, as_text: bool) -> pa.ChunkedArray:
    import pyarrow.compute

    if pa.types.is_duration(column.type):
        ticks = np.timedelta64(1, "s") / np.timedelta64(1, column.type.unit)
        return pyarrow.compute.divide(column.cast(pa.int64()).cast(pa.float64(), safe=False), ticks)
    if not as_text and (pa.types.is_floating(column.type) or pa.types.is_integer(column.type)):
        with contextlib.suppress(pa.ArrowInvalid):  # whole numbers too long for float64 become text
            return column.cast(pa.float64())
    text = column.cast(pa.string())
    return (text.fill_null("") if text.null_count else text).dictionary_encode()
