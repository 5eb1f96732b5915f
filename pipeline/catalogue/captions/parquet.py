"""A Parquet table as records, like those of a JSON file."""

from typing import Any

from acp_retrieval.pipeline.catalogue.captions.entries import Request
from acp_retrieval.pipeline.catalogue.captions.text import MAX_CAPTIONS, MAX_FILE_BYTES


def is_parquet(request: Request) -> bool:
    try:
        if not request.path.is_file():
            return False
        with request.path.open("rb") as file:
            return file.read(5) == b"PAR1\x15"  # the mark, and the start of the first page's header
    except OSError:
        return False  # reading it as text says why


def read_parquet(request: Request) -> list[dict[str, Any]]:
    """Pictures that the table embeds are not read. Hugging Face's keep their file name beside them."""
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(request.path) as file:
            wanted = {
                position: column.path
                for position, column in enumerate(file.schema)
                if column.physical_type != "BYTE_ARRAY" or column.logical_type.type != "NONE"
            }
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            size = sum(
                group.column(position).total_uncompressed_size for group in groups for position in wanted
            )
            if size > MAX_FILE_BYTES or file.metadata.num_rows > MAX_CAPTIONS:
                raise request.mistake(
                    f"it is over the limit of {MAX_CAPTIONS:,} rows and {MAX_FILE_BYTES >> 20} MB of text. "
                    "Keep only the rows and columns that you need."
                )
            table = file.read(list(wanted.values()))
    except (pyarrow.ArrowException, OSError) as error:
        raise request.mistake(f"this Parquet file is damaged ({error}). Download it again.") from None
    return [{name: _as_written(value) for name, value in row.items()} for row in table.to_pylist()]


def _as_written(value: Any) -> Any:
    """Numbers as text, since ids are text, and an embedded picture as its file name."""
    if isinstance(value, list):
        return list(map(_as_written, value))
    if isinstance(value, dict):
        if value.keys() == {"path"}:
            return value["path"]
        return {name: _as_written(each) for name, each in value.items()}
    if isinstance(value, float) and value.is_integer():  # pandas turns a column with a gap into floats
        return str(int(value))
    return None if value is None or value != value else str(value)
