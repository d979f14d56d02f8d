"""Makes a long history from copies of a real run."""

import sqlite3
from contextlib import closing
from pathlib import Path

COPY = """
PRAGMA synchronous = OFF;
PRAGMA cache_size = -500000;
BEGIN;
WITH RECURSIVE numbers (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < {runs})
INSERT INTO runs (pipeline, claim, status, started_at, ended_at, detail)
SELECT iif(n % {pipelines} = 0, 'ticking', 'p' || (n % {pipelines} - 1)),
       strftime('%Y-%m-%dT%H:%M:%fZ', '2020-01-01', (n / {pipelines}) || ' days'), status, started_at, ended_at, detail
FROM numbers, (SELECT * FROM runs WHERE id = 1);
INSERT INTO steps SELECT id, position, name, record, NULL
FROM runs, (SELECT * FROM steps WHERE run_id = 1) WHERE id > 1;
COMMIT;
"""


def lengthen(ledger: Path, pipelines: int, runs: int) -> None:
    """Shares `runs` copies of the ledger's only run among `ticking`, `p0`, `p1` and so on."""
    with closing(sqlite3.connect(ledger)) as database:
        database.executescript(COPY.format(pipelines=pipelines, runs=runs))
