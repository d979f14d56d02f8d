"""Made-up prices, rendered ahead of time as Yahoo's v8 chart replies."""

from datetime import date, timedelta
from urllib.parse import parse_qs, urlsplit

import numpy as np
import orjson
import pandas as pd

START = date(2015, 12, 17)
#: The last bar of the first run, and of the next day's.
LAST_DAYS = (date(2025, 12, 16), date(2025, 12, 17))
RECENT_BARS = 9
#: With quarterly dividends, one symbol in so many has one on any day, which changes its whole history.
PAYS_EVERY = 63


class Market:
    """What Yahoo would say on the morning after `last_day`."""

    def __init__(self, symbols: list[str], last_day: date) -> None:
        days = pd.bdate_range(START, LAST_DAYS[-1])
        opens = (days + pd.Timedelta("9h30min")).tz_localize("America/New_York").as_unit("s")
        stamps = opens.asi8[days.date <= last_day]
        self.recent_from = int(stamps[-RECENT_BARS]) - 86_400
        self.run_date = last_day + timedelta(days=1)
        self.bars = len(stamps) * len(symbols)
        self.bars_served = 0
        self.replies: dict[tuple[str, bool], tuple[int, bytes]] = {}
        self.average_200: dict[str, float] = {}
        for seed, symbol in enumerate(symbols):
            random = np.random.default_rng(seed)
            close = (20 + 80 * np.exp(random.normal(0.0002, 0.015, len(days)).cumsum()))[: len(stamps)].round(2)
            adjusted = close * 0.995 ** ((len(days) - 1 - np.arange(len(stamps))) // PAYS_EVERY)
            events = {}
            if last_day == LAST_DAYS[-1] and seed % PAYS_EVERY == 0:
                adjusted[:-1] *= 0.995
                events = {"dividends": {str(stamps[-1]): {"amount": 0.5, "date": int(stamps[-1])}}}
            prices = {"open": close * 0.998, "high": close * 1.01, "low": close * 0.99, "close": close}
            # Yahoo prints single-precision numbers with seventeen digits.
            quote = {name: column.round(2).astype("f4").astype("f8") for name, column in prices.items()}
            quote["volume"] = random.integers(10**5, 10**8, len(days))[: len(stamps)]
            adjusted = adjusted.astype("f4").astype("f8")
            meta = {"symbol": symbol, "currency": "USD", "exchangeTimezoneName": "America/New_York"}
            for is_recent, part in [(False, slice(None)), (True, slice(-RECENT_BARS, None))]:
                series = {
                    "meta": meta | {"dataGranularity": "1d", "priceHint": 2},
                    "timestamp": stamps[part],
                    "events": events,
                    "indicators": {
                        "quote": [{name: column[part] for name, column in quote.items()}],
                        "adjclose": [{"adjclose": adjusted[part]}],
                    },
                }
                reply = orjson.dumps({"chart": {"result": [series], "error": None}}, option=orjson.OPT_SERIALIZE_NUMPY)
                self.replies[symbol, is_recent] = len(stamps[part]), reply
            self.average_200[symbol] = close[-200:].mean()

    def answer(self, path: str) -> bytes:
        url = urlsplit(path)
        is_recent = int(parse_qs(url.query)["period1"][0]) >= self.recent_from
        bars, reply = self.replies[url.path.rpartition("/")[2], is_recent]
        self.bars_served += bars
        return reply
