-- The portfolio's value over the past year, in BASE_CURRENCY. Without that there are no rows, and no chart.
SELECT date, series, value FROM positions_history ORDER BY date
