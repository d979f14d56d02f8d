-- Recent bars that cannot be true. A close may lie a little outside the range, after an auction.
SELECT b.symbol, b.date, b.low, b.close, b.high
FROM latest l
CROSS JOIN bars b
WHERE b.symbol = l.symbol AND b.date BETWEEN COALESCE(l.back_19, '0001-01-01') AND l.date
  AND (b.low <= 0 OR b.low > b.high OR b.volume < 0
       OR b.close NOT BETWEEN b.low * 0.99 AND b.high * 1.01
       OR b.open NOT BETWEEN b.low * 0.99 AND b.high * 1.01)
ORDER BY b.date DESC, b.symbol
