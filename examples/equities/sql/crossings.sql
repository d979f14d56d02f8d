-- Lines that were crossed on the last day.
WITH fresh AS (
    SELECT t.*, COALESCE(b.high, b.close) AS high, COALESCE(b.low, b.close) AS low
    FROM today t JOIN bars b ON b.symbol = t.symbol AND b.date = t.date
    WHERE is_fresh = 1
)
SELECT symbol, '50-day rose over 200-day' AS event FROM fresh WHERE previous_50 <= previous_200 AND average_50 > average_200
UNION ALL SELECT symbol, '50-day fell below 200-day' FROM fresh WHERE previous_50 >= previous_200 AND average_50 < average_200
UNION ALL SELECT symbol, 'rose over 200-day' FROM fresh WHERE previous_close <= previous_200 AND close > average_200
UNION ALL SELECT symbol, 'fell below 200-day' FROM fresh WHERE previous_close >= previous_200 AND close < average_200
UNION ALL SELECT symbol, 'rose over 50-day' FROM fresh WHERE previous_close <= previous_50 AND close > average_50
UNION ALL SELECT symbol, 'fell below 50-day' FROM fresh WHERE previous_close >= previous_50 AND close < average_50
UNION ALL SELECT symbol, '52-week high' FROM fresh WHERE return_year IS NOT NULL AND high >= high_52w
UNION ALL SELECT symbol, '52-week low' FROM fresh WHERE return_year IS NOT NULL AND low <= low_52w
ORDER BY 1, 2
