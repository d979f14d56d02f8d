-- Holdings that the portfolio would leave out: with no bars, or with no number of shares or cost.
SELECT h.symbol, h.shares, h.cost
FROM holdings h
WHERE h.shares IS NULL OR h.cost IS NULL OR NOT EXISTS (SELECT 1 FROM today t WHERE t.symbol = UPPER(h.symbol))
