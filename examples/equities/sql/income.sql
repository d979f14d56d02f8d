-- The profit of past sales, and the dividends received. The fees are already counted in the profits.
SELECT label AS "in", ROUND(realised) AS realised, ROUND(dividends) AS dividends, ROUND(fees) AS fees
FROM (
    SELECT 1 AS place, currency AS label, SUM(realised) AS realised, SUM(dividends) AS dividends, SUM(fees) AS fees
    FROM positions
    GROUP BY currency
    UNION ALL
    SELECT 2, CASE WHEN COUNT(realised * rate) = COUNT(*) THEN 'all ' ELSE 'part ' END || base,
           SUM(realised * rate), SUM(dividends * rate), SUM(fees * rate)
    FROM positions
    WHERE base IS NOT NULL
    GROUP BY base
) totals
WHERE realised <> 0 OR dividends <> 0 OR fees <> 0
ORDER BY place, label
