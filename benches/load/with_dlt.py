"""One job done by dlt's quickest path: pyarrow tables, no compression, and a bulk file format."""

import json
import os
import sys

import dlt
import pyarrow
import pyarrow.csv
import pyarrow.json

from load.schema import TABLE

TYPES = {"text": "string", "date": "date32", "bigint": "int64", "double precision": "float64"}


def read(file: str, columns: dict[str, str]) -> pyarrow.Table:
    schema = pyarrow.schema({name: pyarrow.type_for_alias(TYPES[kind]) for name, kind in columns.items()})
    if file.endswith(".csv"):
        parsing = pyarrow.csv.ParseOptions(newlines_in_values=True)
        return pyarrow.csv.read_csv(file, None, parsing, pyarrow.csv.ConvertOptions(column_types=schema))
    return pyarrow.json.read_json(file).cast(schema)


def main() -> None:
    file, url, is_first, columns, key = json.loads(sys.argv[1])
    if url.startswith("sqlite:"):
        destination = dlt.destinations.sqlalchemy(url.replace(":", ":///", 1), create_primary_keys=True)
        dataset, file_format = "main", "parquet"
    else:
        destination = dlt.destinations.postgres(url)
        dataset, file_format = "public", "csv"
    pipeline = dlt.pipeline("bench", pipelines_dir="dlt", destination=destination, dataset_name=dataset)
    pipeline.run(
        read(file, columns),
        table_name=TABLE,
        primary_key=key,
        # Into an empty table an append does what a merge would, in less time.
        write_disposition="append" if is_first else "merge",
        loader_file_format=file_format,
    )


if __name__ == "__main__":
    os.environ.update(RUNTIME__DLTHUB_TELEMETRY="false", DATA_WRITER__DISABLE_COMPRESSION="true")
    main()
