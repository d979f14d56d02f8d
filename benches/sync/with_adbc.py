"""One whole copy into PostgreSQL by ADBC, from connectorx or pyarrow. It does not keep uuid and JSON as such."""

import json
import sys

import adbc_driver_postgresql.dbapi
import connectorx
import pyarrow.parquet

from sync.shapes import SHAPES, TABLE


def main() -> None:
    name, source, target = json.loads(sys.argv[1])
    shape = next(shape for shape in SHAPES if shape.name == name)
    if ":" in source:
        rows = connectorx.read_sql(source, f"SELECT * FROM {TABLE}", return_type="arrow")
    else:
        rows = pyarrow.parquet.read_table(source, arrow_extensions_enabled=False)
    with adbc_driver_postgresql.dbapi.connect(target) as connection, connection.cursor() as cursor:
        cursor.adbc_ingest(TABLE, rows, mode="replace")
        for statement in shape.add_key():
            cursor.execute(statement)
        connection.commit()


if __name__ == "__main__":
    main()
