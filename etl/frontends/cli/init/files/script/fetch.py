"""Stands in for your script: it records the free disk space, once a day.

In Docker the project folder is read-only, so keep files in $ETLD_DATA_DIR.
"""

import os
import shutil
import sqlite3
import sys
from contextlib import closing

NO_DATA = 99


def main() -> int:
    day = os.environ["ETLD_RUN_DATE"]
    free = shutil.disk_usage(os.environ["ETLD_DATA_DIR"]).free
    with closing(sqlite3.connect(os.environ["ETLD_DATABASE_PATH"])) as database:
        database.execute("CREATE TABLE IF NOT EXISTS disk_space (day TEXT PRIMARY KEY, free_bytes INTEGER)")
        added = database.execute("INSERT OR IGNORE INTO disk_space VALUES (?, ?)", (day, free)).rowcount
        database.commit()
    if not added:
        print(f"{day} is recorded already")
        return NO_DATA
    # Lines like these reach the summary.
    print(f"::rows {added}")
    print(f"::note {free / 1e9:.1f} GB free")
    return 0


if __name__ == "__main__":
    sys.exit(main())
