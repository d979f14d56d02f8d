-- Recent days that a symbol lacks, though it has bars on both sides and others in its currency traded.
SELECT l.symbol, d.date AS missing
FROM latest l
JOIN trading_days d ON d.currency = l.currency AND d.age <= 5 AND d.date < l.date
WHERE NOT EXISTS (SELECT 1 FROM bars b WHERE b.symbol = l.symbol AND b.date = d.date)
  AND EXISTS (SELECT 1 FROM bars b WHERE b.symbol = l.symbol AND b.date < d.date)
ORDER BY d.date DESC, l.symbol
