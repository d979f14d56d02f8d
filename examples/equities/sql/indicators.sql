-- Each symbol's figures as of its last sound bar before the run's date. Runs on SQLite and on PostgreSQL.
-- It reads a year of bars per symbol, however long the history, and keeps one row per day that it ran for.
-- No figure uses a doubtful bar, or reaches back across a break in the prices.
CREATE TABLE IF NOT EXISTS indicators (
    symbol         TEXT NOT NULL,
    date           DATE NOT NULL,
    currency       TEXT,
    close          DOUBLE PRECISION NOT NULL,
    previous_close DOUBLE PRECISION,
    return_day     DOUBLE PRECISION,  -- percent, with dividends, over 1, 21 and 252 bars
    return_month   DOUBLE PRECISION,
    return_year    DOUBLE PRECISION,
    average_20     DOUBLE PRECISION,  -- of the close; empty until there are that many bars
    average_50     DOUBLE PRECISION,
    average_200    DOUBLE PRECISION,
    previous_50    DOUBLE PRECISION,  -- the same averages one bar earlier
    previous_200   DOUBLE PRECISION,
    high_52w       DOUBLE PRECISION,  -- over 252 bars
    low_52w        DOUBLE PRECISION,
    PRIMARY KEY (symbol, date)
);

-- The dates that lie so many sound bars back. `last_bar` may be a doubtful one.
DROP TABLE IF EXISTS latest;
CREATE TABLE latest AS
SELECT s.symbol, s.currency, s.since,
       (SELECT MAX(date) FROM bars b WHERE b.symbol = s.symbol AND date < :run_date) AS last_bar,
       (SELECT date FROM bars b WHERE b.symbol = s.symbol AND date >= s.since AND date < :run_date AND doubt IS NULL
        ORDER BY date DESC LIMIT 1) AS date,
       (SELECT date FROM bars b WHERE b.symbol = s.symbol AND date >= s.since AND date < :run_date AND doubt IS NULL
        ORDER BY date DESC LIMIT 1 OFFSET 1) AS back_1,
       (SELECT date FROM bars b WHERE b.symbol = s.symbol AND date >= s.since AND date < :run_date AND doubt IS NULL
        ORDER BY date DESC LIMIT 1 OFFSET 19) AS back_19,
       (SELECT date FROM bars b WHERE b.symbol = s.symbol AND date >= s.since AND date < :run_date AND doubt IS NULL
        ORDER BY date DESC LIMIT 1 OFFSET 21) AS back_21,
       (SELECT date FROM bars b WHERE b.symbol = s.symbol AND date >= s.since AND date < :run_date AND doubt IS NULL
        ORDER BY date DESC LIMIT 1 OFFSET 49) AS back_49,
       (SELECT date FROM bars b WHERE b.symbol = s.symbol AND date >= s.since AND date < :run_date AND doubt IS NULL
        ORDER BY date DESC LIMIT 1 OFFSET 199) AS back_199,
       (SELECT date FROM bars b WHERE b.symbol = s.symbol AND date >= s.since AND date < :run_date AND doubt IS NULL
        ORDER BY date DESC LIMIT 1 OFFSET 252) AS back_252
FROM (
    SELECT s.symbol, s.currency, COALESCE(MAX(f.first_date), '0001-01-01') AS since
    FROM bars_symbols s
    LEFT JOIN bars_findings f ON f.symbol = s.symbol AND f.kind = 'break' AND f.first_date < :run_date
    GROUP BY s.symbol, s.currency
) s;

DELETE FROM latest WHERE date IS NULL;
DELETE FROM indicators WHERE (symbol, date) IN (SELECT symbol, date FROM latest);

INSERT INTO indicators
SELECT symbol, date, currency, close, previous_close,
       100 * adj_close / NULLIF(adj_1, 0) - 100,
       100 * adj_close / NULLIF(adj_21, 0) - 100,
       100 * adj_close / NULLIF(adj_252, 0) - 100,
       sum_20 / 20, sum_50 / 50, sum_200 / 200,
       (sum_50 - close + close_50) / 50,
       (sum_200 - close + close_200) / 200,
       high_52w, low_52w
FROM (
    SELECT l.symbol, l.date, l.currency, last.close, last.adj_close, before.close AS previous_close, before.adj_close AS adj_1,
           (SELECT adj_close FROM bars b WHERE b.symbol = l.symbol AND b.date = l.back_21) AS adj_21,
           (SELECT adj_close FROM bars b WHERE b.symbol = l.symbol AND b.date = l.back_252) AS adj_252,
           (SELECT close FROM bars b WHERE b.symbol = l.symbol AND b.date >= l.since AND b.date < l.back_49 AND doubt IS NULL
            ORDER BY b.date DESC LIMIT 1) AS close_50,
           (SELECT close FROM bars b WHERE b.symbol = l.symbol AND b.date >= l.since AND b.date < l.back_199 AND doubt IS NULL
            ORDER BY b.date DESC LIMIT 1) AS close_200,
           (SELECT SUM(close) FROM bars b WHERE b.symbol = l.symbol AND b.date BETWEEN l.back_19 AND l.date AND doubt IS NULL) AS sum_20,
           (SELECT SUM(close) FROM bars b WHERE b.symbol = l.symbol AND b.date BETWEEN l.back_49 AND l.date AND doubt IS NULL) AS sum_50,
           (SELECT SUM(close) FROM bars b WHERE b.symbol = l.symbol AND b.date BETWEEN l.back_199 AND l.date AND doubt IS NULL) AS sum_200,
           (SELECT MAX(COALESCE(NULLIF(high, 0), close)) FROM bars b
            WHERE b.symbol = l.symbol AND b.date > COALESCE(l.back_252, l.since) AND b.date <= l.date AND doubt IS NULL) AS high_52w,
           (SELECT MIN(COALESCE(NULLIF(low, 0), close)) FROM bars b
            WHERE b.symbol = l.symbol AND b.date > COALESCE(l.back_252, l.since) AND b.date <= l.date AND doubt IS NULL) AS low_52w
    FROM latest l
    JOIN bars last ON last.symbol = l.symbol AND last.date = l.date
    LEFT JOIN bars before ON before.symbol = l.symbol AND before.date = l.back_1
    -- With an offset, neither database copies these subqueries to each place that uses them.
    LIMIT 1000000 OFFSET 0
) figures;

-- What the checks and reports read. `is_fresh` is 0 for a symbol whose market was closed on the last day,
-- or whose bar of that day is doubtful.
DROP TABLE IF EXISTS today;
CREATE TABLE today AS
SELECT i.*, CASE WHEN i.date = (SELECT MAX(last_bar) FROM latest) THEN 1 ELSE 0 END AS is_fresh
FROM indicators i
JOIN latest l ON l.symbol = i.symbol AND l.date = i.date;

-- The last ten days on which each currency's symbols traded.
DROP TABLE IF EXISTS trading_days;
CREATE TABLE trading_days AS
SELECT currency, date, age
FROM (
    SELECT currency, date, ROW_NUMBER() OVER (PARTITION BY currency ORDER BY date DESC) AS age
    FROM (
        SELECT DISTINCT l.currency, b.date
        FROM latest l
        CROSS JOIN bars b
        WHERE b.symbol = l.symbol AND b.date BETWEEN COALESCE(l.back_19, '0001-01-01') AND l.date
    ) days
) numbered
WHERE age <= 10;
