"""Data frames of pandas, polars and PyArrow, through narwhals; and Parquet files, through PyArrow."""

import io
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import narwhals.stable.v2 as nw

from fabrica.batch.tables.cells import as_cell, well_formed
from fabrica.batch.tables.number_format import FormattedNumber
from fabrica.batch.tables.results import Results, ResultTable, unused_name
from fabrica.core.errors import InputError
from fabrica.system.extras import require_extra

Frame = nw.DataFrame[Any]

MAX_PARQUET_BYTES = 2**30  # packed, and also unpacked
MAX_PARQUET_CELLS = 200_000_000  # a column of one repeated value takes no room until it is read
_SCALARS = ({str}, {bool}, {int}, {float})


def frame_of(native: Any) -> Frame:
    """A copy, so that the answers stay with their rows whatever the caller does to its own frame."""
    try:
        frame = nw.from_native(native)
    except (TypeError, ValueError) as error:
        raise InputError(f"This table cannot be read as a pandas, polars or PyArrow frame: {error}") from None
    eager: Frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame.clone()
    return eager


def rows_in(frame: Frame) -> Iterator[tuple[Any, ...]]:
    """Its rows as Python values. A float32 is widened through its text, or 0.1 would become 0.10000000149."""
    narrow = (column for column in frame.iter_columns() if column.dtype == nw.Float32)
    return frame.with_columns(column.cast(nw.String).cast(nw.Float64) for column in narrow).iter_rows()


def native(frame: Frame, library: str | None) -> Any:
    """The frame as an object of `library`, or else of its own."""
    conversions = {"pandas": frame.to_pandas, "polars": frame.to_polars, "pyarrow": frame.to_arrow}
    return conversions[library]() if library else frame.to_native()


def read_parquet(file: io.BufferedReader, name: str) -> Frame:
    require_extra("parquet", "A Parquet file")
    import pyarrow
    import pyarrow.parquet

    limits = f"the limit of {MAX_PARQUET_BYTES >> 20:,} MiB or {MAX_PARQUET_CELLS:,} cells. Split it."
    data = file.read(MAX_PARQUET_BYTES + 1)
    if len(data) > MAX_PARQUET_BYTES:
        raise InputError(f"{name} is over {limits}")
    try:
        parquet = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data))
        facts = parquet.metadata
        size = sum(facts.row_group(at).total_byte_size for at in range(facts.num_row_groups))
        if size > MAX_PARQUET_BYTES or facts.num_rows * facts.num_columns > MAX_PARQUET_CELLS:
            raise InputError(f"{name} unpacks to over {limits}")
        return frame_of(parquet.read())
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{name} is a damaged Parquet file: {error}") from None


def check_parquet(frame: Frame) -> None:
    """Refuse a frame that could not be saved, before its rows are paid for."""
    try:
        frame.to_arrow()
    except (TypeError, ValueError, NotImplementedError, OverflowError) as error:
        raise InputError(f"Parquet cannot hold this frame: {error}. Give each column one type.") from None


def parquet_bytes(frame: Frame) -> bytes:
    packed = io.BytesIO()
    frame.write_parquet(packed)
    return packed.getvalue()


def result_frame(results: Results, source: Frame | None, backend: Any) -> Frame:
    """The answers beside `source`. Without one, beside the input's cells, or else the ids, in a frame of `backend`."""
    table = ResultTable(results)
    if source is None and results.columns:
        return new_frame(table.header, table, backend)
    if source is None:
        source = new_frame(["id"], ([json.loads(result.id_json)] for result in results), backend)
    added = new_frame(table.added_names(source.columns), map(table.added_cells, results), source.implementation)
    return source.with_columns(added.iter_columns())  # which goes by position, and keeps the index of pandas


def new_frame(header: Sequence[str], rows: Iterable[Sequence[object]], backend: Any) -> Frame:
    taken: set[str] = set()
    columns: dict[str, list[Any]] = {unused_name(well_formed(name), taken): [] for name in header}
    for row in rows:
        for column, value in zip(columns.values(), row, strict=True):
            column.append(value)
    frame = nw.from_dict({name: _of_one_type(values) for name, values in columns.items()}, backend=backend)
    empty = [name for name, dtype in frame.schema.items() if dtype == nw.Unknown]
    return frame.with_columns(*(nw.col(name).cast(nw.String) for name in empty))


def _of_one_type(values: list[Any]) -> list[Any]:
    """JSON values as a column can hold them: scalars or flat lists of one type, and otherwise text."""
    are_lists = {type(value) for value in values if value is not None} == {list}
    scalars = [each for value in values for each in value or ()] if are_lists else values
    kinds = {_kind(each) for each in scalars if each is not None}
    if kinds == {int, float} and are_lists:
        return [value and [None if each is None else float(each) for each in value] for value in values]
    if kinds == {int, float}:
        return [None if value is None else float(value) for value in values]
    if not kinds or kinds in _SCALARS:
        return values
    return [None if value is None else _text(value) for value in values]


def _kind(value: object) -> type:
    """Its type, or `object` for a value that Arrow's type of that kind cannot hold."""
    is_too_large = isinstance(value, int) and abs(value) >= 2**63
    is_ill_formed = isinstance(value, str) and well_formed(value) != value
    return object if is_too_large or is_ill_formed else type(value)


def _text(value: object) -> str:
    return value.exact if isinstance(value, FormattedNumber) else well_formed(as_cell(value))
