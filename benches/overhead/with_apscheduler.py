"""A daemon that runs a command and reports on Telegram: with_apscheduler.py daily|ticking PIPELINES"""

import os
import subprocess
import sys
from datetime import UTC, datetime

import requests
from apscheduler.events import EVENT_SCHEDULER_STARTED
from apscheduler.schedulers.blocking import BlockingScheduler


def run_and_report() -> None:
    subprocess.run(["/bin/true"], check=True)
    bot = f"{os.environ['TELEGRAM_API_URL']}/bot{os.environ['TELEGRAM_BOT_TOKEN']}"
    message = {"chat_id": os.environ["TELEGRAM_CHAT_ID"], "text": "daily ok"}
    requests.post(f"{bot}/sendMessage", json=message).raise_for_status()


scheduler = BlockingScheduler(timezone=UTC)
if sys.argv[1] == "daily":
    scheduler.add_job(run_and_report, "cron", hour=0, minute=5, next_run_time=datetime.now(UTC))
else:
    scheduler.add_job(subprocess.run, "cron", [["date", "+at %s.%N"]], second="*")
for number in range(int(sys.argv[2]) - 1):
    scheduler.add_job(subprocess.run, "cron", [["/bin/true"]], hour=number % 24, minute=number % 60)
scheduler.add_listener(lambda _: print("ready", flush=True), EVENT_SCHEDULER_STARTED)
scheduler.start()
