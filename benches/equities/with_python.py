"""The job of examples/equities in plain Python: with_python.py YAHOO_URL START RUN_DATE

It fetches as much, as many at a time, and runs the same SQL. It screens every bar for what etld looks for,
though it only marks a fault: the generated prices have none to mend. It keeps no record of its runs.
"""

import io
import os
import sqlite3
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import requests
from matplotlib.figure import Figure

YAHOO, START, RUN_DATE = sys.argv[1:]
TABLES = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
CREATE TABLE IF NOT EXISTS bars (symbol TEXT, date TEXT, open REAL, high REAL, low REAL, close REAL,
    adj_close REAL, volume INTEGER, provider_close REAL, doubt TEXT, PRIMARY KEY (symbol, date)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS bars_symbols (symbol TEXT PRIMARY KEY, currency TEXT, next_read TEXT);
CREATE TABLE IF NOT EXISTS bars_events (symbol TEXT, date TEXT, kind TEXT, value REAL, UNIQUE (symbol, date, kind));
CREATE TABLE IF NOT EXISTS bars_findings (symbol TEXT, kind TEXT, first_date TEXT);
CREATE TABLE IF NOT EXISTS positions_history (date TEXT, series TEXT, value REAL);
"""
STALE = """
SELECT symbol FROM bars_symbols s
WHERE (SELECT max(date) < date(?, '-5 days') OR (min(close) = max(close) AND max(volume) = 0)
       FROM (SELECT * FROM bars b WHERE b.symbol = s.symbol ORDER BY date DESC LIMIT 20))
"""
session = requests.Session()
Events = list[tuple[str, str, str, float]]


def screen(bars: pd.DataFrame) -> pd.DataFrame:
    """Marks each bar that is far from the one before, outside its range, or adjusted for no dividend."""
    low, high, close, adjusted = (bars[name].to_numpy() for name in ["low", "high", "close", "adj_close"])
    moves, steps = (np.abs(np.diff(np.log(column), prepend=np.log(column[0]))) for column in [close, adjusted / close])
    is_odd = (moves > np.log(4.5)) | (steps > 0.03) | (low <= 0) | (close * 1.25 < low) | (close > high * 1.25)
    return bars.assign(doubt=np.where(is_odd, "jump", "")) if is_odd.any() else bars


def positions(database: sqlite3.Connection) -> pd.DataFrame:
    """The holdings after their splits, at the latest close."""
    held = pd.read_sql(
        """SELECT h.*, t.currency, t.close, t.previous_close,
               (SELECT total(value) FROM bars_events e WHERE e.symbol = h.symbol AND kind = 'dividend') AS paid,
               (SELECT max(value) FROM bars_events e WHERE e.symbol = h.symbol AND kind = 'split') AS split
           FROM holdings h JOIN today t USING (symbol)""",
        database,
    )
    shares, cost = held["shares"] * held["split"].astype(float).fillna(1), held["shares"] * held["cost"]
    figures = {"shares": shares, "average_cost": cost / shares, "value": shares * held["close"]}
    figures |= {"day_gain": shares * (held["close"] - held["previous_close"]), "dividends": shares * held["paid"]}
    unused = dict.fromkeys(["base", "rate", "left_out"])
    return held.assign(**figures, **unused, unrealised=figures["value"] - cost, realised=0, fees=0)


def fetch(symbol: str, start: str) -> tuple[pd.DataFrame, str, Events]:
    """The bars, their currency, and the dividends."""
    period = {"period1": int(pd.Timestamp(start).timestamp()), "period2": int(time.time())}
    response = session.get(f"{YAHOO}/v8/finance/chart/{symbol}?interval=1d&events=div,splits", params=period)
    response.raise_for_status()
    series = response.json()["chart"]["result"][0]
    quote, meta = series["indicators"]["quote"][0], series["meta"]
    stamps = pd.to_datetime(series["timestamp"], unit="s", utc=True).tz_convert(meta["exchangeTimezoneName"])
    columns = {"symbol": symbol, "date": stamps.tz_localize(None).strftime("%Y-%m-%d")}
    columns |= {name: quote[name] for name in ["open", "high", "low", "close"]}
    columns |= {"adj_close": series["indicators"]["adjclose"][0]["adjclose"], "volume": quote["volume"]}
    paid = series.get("events", {}).get("dividends", {}).values()
    events = [(symbol, time.strftime("%F", time.gmtime(one["date"])), "dividend", one["amount"]) for one in paid]
    return screen(pd.DataFrame(columns).dropna().round(6)), meta["currency"], events


def update(symbol: str, recent_from: str | None) -> tuple[str, pd.DataFrame, str, Events]:
    bars, currency, events = fetch(symbol, recent_from or START)
    if recent_from and (events or "doubt" in bars):
        bars, currency, events = fetch(symbol, START)
    return symbol, bars, currency, events


def main() -> None:
    database = sqlite3.connect("python.db")
    database.executescript(TABLES)
    symbols = os.environ["TICKERS"].split(",")
    recent = "SELECT min(date) FROM (SELECT date FROM bars WHERE symbol = ? ORDER BY date DESC LIMIT 7)"
    starts = [database.execute(recent, [symbol]).fetchone()[0] for symbol in symbols]
    due = {symbol for (symbol,) in database.execute("SELECT symbol FROM bars_symbols WHERE next_read <= ?", [RUN_DATE])}
    starts = [None if symbol in due else start for symbol, start in zip(symbols, starts, strict=True)]
    with database, ThreadPoolExecutor(4) as pool:
        for symbol, bars, currency, events in pool.map(update, symbols, starts):
            insert = f"REPLACE INTO bars ({', '.join(bars.columns)}) VALUES ({', '.join('?' * bars.shape[1])})"
            database.executemany(insert, bars.to_numpy().tolist())
            database.executemany("REPLACE INTO bars_events VALUES (?, ?, ?, ?)", events)
            listed = [symbol, currency, RUN_DATE]
            database.execute("REPLACE INTO bars_symbols VALUES (?, ?, date(?, '+29 days'))", listed)
    stale = database.execute(STALE, [RUN_DATE]).fetchall()
    pd.read_csv("holdings.csv").to_sql("holdings", database, if_exists="replace", index=False)
    feed = "SELECT (SELECT count(*) FROM bars), max(date) FROM (SELECT date FROM bars LIMIT 20000)"
    count, newest = database.execute(feed).fetchone()
    indicators = Path("sql/indicators.sql").read_text().replace(":run_date", f"'{RUN_DATE}'")
    database.executescript(f"BEGIN; {indicators}; COMMIT")
    positions(database).to_sql("positions", database, if_exists="replace", index=False)
    parts = [f"{count} bars, up to {newest}; {len(stale)} stale"]
    for name in ["gaps", "portfolio", "largest", "income", "movers", "crossings", "value"]:
        rows = pd.read_sql(Path(f"sql/{name}.sql").read_text(), database)
        if len(rows):
            parts.append(rows.head(10).to_string(index=False))
    figure, picture = Figure(), io.BytesIO()
    axes = figure.subplots()
    for series, line in pd.read_sql(Path("sql/trend.sql").read_text(), database, parse_dates="date").groupby("series"):
        axes.plot(line["date"], line["value"], label=series)
    axes.legend()
    figure.savefig(picture)
    database.close()
    bot = f"{os.environ['TELEGRAM_API_URL']}/bot{os.environ['TELEGRAM_BOT_TOKEN']}"
    chat = {"chat_id": os.environ["TELEGRAM_CHAT_ID"]}
    session.post(f"{bot}/sendMessage", json=chat | {"text": "\n\n".join(parts)}).raise_for_status()
    session.post(f"{bot}/sendPhoto", data=chat, files={"photo": picture.getvalue()}).raise_for_status()


main()
