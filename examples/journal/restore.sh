#!/usr/bin/env bash
# Restores the newest backup, or that of the date given, while etld is stopped.
# The database that was there is kept beside it.
set -euo pipefail
backup=${BACKUP_DIR:-/backup}

snapshot=$(find "$backup" -maxdepth 1 -name "journal-${1:-*}.db" | sort | tail -n 1)
if [[ -z $snapshot ]]; then
  echo "there is no such backup in $backup" >&2
  exit 1
fi

mkdir -p "$ETLD_DATA_DIR/photos"
replaced=$(mktemp -d "$ETLD_DATA_DIR/replaced-XXXX")
find "$ETLD_DATA_DIR" -maxdepth 1 -name 'etl.db*' -exec mv {} "$replaced" \;
if [[ -d $backup/photos ]]; then
  cp -r "$backup/photos/." "$ETLD_DATA_DIR/photos"
fi
cp "$snapshot" "$ETLD_DATA_DIR/etl.db"
echo "restored $snapshot"
