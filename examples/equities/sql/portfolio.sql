-- What is held, by currency, and with BASE_CURRENCY all of it at the day's rate. `profit` is not yet realised.
-- The total is called "part" if it lacks a holding, which the step `positions` names.
SELECT label AS "in", ROUND(value) AS value, ROUND(day_gain) AS "day gain", ROUND(profit) AS profit
FROM (
    SELECT 1 AS place, currency AS label, SUM(value) AS value, SUM(day_gain) AS day_gain, SUM(unrealised) AS profit
    FROM positions
    WHERE value <> 0 OR day_gain <> 0
    GROUP BY currency
    UNION ALL
    SELECT 2, CASE WHEN COUNT(left_out) = 0 AND COUNT(rate) = COUNT(*) THEN 'all ' ELSE 'part ' END || base,
           SUM(value * rate), SUM(day_gain * rate), SUM(unrealised * rate)
    FROM positions
    WHERE base IS NOT NULL
    GROUP BY base
) totals
WHERE value IS NOT NULL
ORDER BY place, 2 DESC
