-- Symbols with no bar on the last three days that others in their currency traded.
SELECT l.symbol, l.date AS last_bar
FROM latest l
JOIN trading_days d ON d.currency = l.currency AND d.age = 3
WHERE l.date < d.date
ORDER BY l.symbol
