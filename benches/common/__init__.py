"""What every benchmark needs: options, a scratch folder, PostgreSQL, DuckDB, a stopwatch and a table."""
