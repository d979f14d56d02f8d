-- Runs on SQLite and on PostgreSQL. It is one transaction, so a failure keeps the old table.
DROP TABLE IF EXISTS indicators;

CREATE TABLE indicators (
    symbol        TEXT NOT NULL,
    date          DATE NOT NULL,
    close         DOUBLE PRECISION NOT NULL,
    day_change    DOUBLE PRECISION,  -- percent, against the bar before
    above_average DOUBLE PRECISION,  -- percent, against the mean of the last 20 bars
    PRIMARY KEY (symbol, date)
);

INSERT INTO indicators
SELECT symbol,
       date,
       close,
       100.0 * adj_close / LAG(adj_close) OVER last_20 - 100,
       CASE WHEN COUNT(*) OVER last_20 = 20
            THEN 100.0 * adj_close / AVG(adj_close) OVER last_20 - 100
       END
FROM bars
WINDOW last_20 AS (PARTITION BY symbol ORDER BY date ROWS 19 PRECEDING);
