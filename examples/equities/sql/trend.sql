-- The year of the day's largest mover, with its 50-day average.
WITH mover AS (
    SELECT l.* FROM latest l JOIN today t ON t.symbol = l.symbol
    WHERE t.is_fresh = 1
    ORDER BY COALESCE(ABS(t.return_day), 0) DESC, l.symbol LIMIT 1
), days AS (
    SELECT b.symbol, b.date, b.close, m.back_252,
           CASE WHEN COUNT(*) OVER last_50 = 50 THEN AVG(b.close) OVER last_50 END AS average
    FROM mover m CROSS JOIN bars b
    WHERE b.symbol = m.symbol AND b.date BETWEEN m.since AND m.date AND b.doubt IS NULL
      -- The year, and the 49 bars that its first average needs.
      AND b.date >= COALESCE((SELECT date FROM bars e WHERE e.symbol = m.symbol AND e.date <= m.date ORDER BY date DESC LIMIT 1 OFFSET 301), '0001-01-01')
    WINDOW last_50 AS (ORDER BY b.date ROWS 49 PRECEDING)
), year AS (
    SELECT * FROM days WHERE date >= COALESCE(back_252, '0001-01-01')
)
SELECT date, series, value FROM (
    SELECT 1 AS place, date, symbol AS series, close AS value FROM year
    UNION ALL SELECT 2, date, '50-day average', average FROM year WHERE average IS NOT NULL
) lines
ORDER BY place, date
