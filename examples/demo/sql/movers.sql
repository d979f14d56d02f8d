-- The day's largest moves, up or down.
SELECT symbol, close, ROUND(CAST(return_day AS NUMERIC), 1) AS "day %", ROUND(CAST(return_year AS NUMERIC)) AS "year %"
FROM (SELECT * FROM today WHERE is_fresh = 1 AND return_day IS NOT NULL ORDER BY ABS(return_day) DESC LIMIT 8) largest
ORDER BY return_day DESC
