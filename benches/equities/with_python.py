"""The job of examples/equities in plain Python: with_python.py YAHOO_URL START RUN_DATE

It fetches as much, as many at a time, and runs the same SQL. It keeps no record of its runs.
"""

import io
import os
import sqlite3
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import requests
from matplotlib.figure import Figure

YAHOO, START, RUN_DATE = sys.argv[1:]
TABLES = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
CREATE TABLE IF NOT EXISTS bars (symbol TEXT, date TEXT, open REAL, high REAL, low REAL, close REAL,
    adj_close REAL, volume INTEGER, PRIMARY KEY (symbol, date)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS bars_symbols (symbol TEXT PRIMARY KEY, currency TEXT);
"""
session = requests.Session()


def fetch(symbol: str, start: str) -> tuple[pd.DataFrame, str, bool]:
    """The bars, their currency, and whether there was a split or a dividend."""
    period = {"period1": int(pd.Timestamp(start).timestamp()), "period2": int(time.time())}
    response = session.get(f"{YAHOO}/v8/finance/chart/{symbol}?interval=1d&events=div,splits", params=period)
    response.raise_for_status()
    series = response.json()["chart"]["result"][0]
    quote, meta = series["indicators"]["quote"][0], series["meta"]
    stamps = pd.to_datetime(series["timestamp"], unit="s", utc=True).tz_convert(meta["exchangeTimezoneName"])
    columns = {"symbol": symbol, "date": stamps.tz_localize(None).strftime("%Y-%m-%d")}
    columns |= {name: quote[name] for name in ["open", "high", "low", "close"]}
    columns |= {"adj_close": series["indicators"]["adjclose"][0]["adjclose"], "volume": quote["volume"]}
    return pd.DataFrame(columns).dropna().round(6), meta["currency"], bool(series.get("events"))


def update(symbol: str, recent_from: str | None) -> tuple[str, pd.DataFrame, str]:
    bars, currency, is_readjusted = fetch(symbol, recent_from or START)
    if recent_from and is_readjusted:
        bars, currency, _ = fetch(symbol, START)
    return symbol, bars, currency


def main() -> None:
    database = sqlite3.connect("python.db")
    database.executescript(TABLES)
    symbols = os.environ["TICKERS"].split(",")
    recent = "SELECT min(date) FROM (SELECT date FROM bars WHERE symbol = ? ORDER BY date DESC LIMIT 7)"
    starts = [database.execute(recent, [symbol]).fetchone()[0] for symbol in symbols]
    with database, ThreadPoolExecutor(4) as pool:
        for symbol, bars, currency in pool.map(update, symbols, starts):
            database.executemany("REPLACE INTO bars VALUES (?, ?, ?, ?, ?, ?, ?, ?)", bars.to_numpy().tolist())
            database.execute("REPLACE INTO bars_symbols VALUES (?, ?)", [symbol, currency])
    pd.read_csv("holdings.csv").to_sql("holdings", database, if_exists="replace", index=False)
    feed = "SELECT (SELECT count(*) FROM bars), max(date) FROM (SELECT date FROM bars LIMIT 20000)"
    count, newest = database.execute(feed).fetchone()
    indicators = Path("sql/indicators.sql").read_text().replace(":run_date", f"'{RUN_DATE}'")
    database.executescript(f"BEGIN; {indicators}; COMMIT")
    parts = [f"{count} bars, up to {newest}"]
    for name in ["impossible", "stale", "gaps", "unpriced", "portfolio", "movers", "crossings"]:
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
