-- The largest positions, each in its own currency. `cost` is the average for one of today's shares.
SELECT symbol, ROUND(CAST(shares AS NUMERIC), 4) AS shares, ROUND(CAST(average_cost AS NUMERIC), 2) AS cost,
       ROUND(unrealised) AS profit
FROM positions
WHERE value <> 0
ORDER BY COALESCE(value * rate, 0) DESC, value DESC, symbol
LIMIT 6
