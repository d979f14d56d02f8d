-- Currencies are never added together. `cost` is what one share cost.
SELECT t.currency AS "in",
       ROUND(SUM(h.shares * t.close)) AS value,
       ROUND(SUM(h.shares * (t.close - t.previous_close) * t.is_fresh)) AS "day gain",
       ROUND(SUM(h.shares * (t.close - h.cost))) AS profit
FROM holdings h
JOIN today t ON t.symbol = UPPER(h.symbol)
GROUP BY t.currency
ORDER BY 2 DESC
