#!/usr/bin/env bash
# Copies the photos, and then the snapshot that names them, to the backup folder. Keeps 14 snapshots.
set -euo pipefail
backup=${BACKUP_DIR:-/backup}

if [[ ! -w $backup ]]; then
  echo "$backup is not mounted, or user $(id -u) cannot write to it" >&2
  exit 1
fi

# A photo never changes, so only a new one is copied. The rename keeps half of one from counting.
cd "$ETLD_DATA_DIR"
mkdir -p photos
find photos -type f ! -name '*.part' | while read -r photo; do
  if [[ ! -e $backup/$photo ]]; then
    mkdir -p "$backup/$(dirname "$photo")"
    cp "$photo" "$backup/copy.part"
    sync "$backup/copy.part"
    mv "$backup/copy.part" "$backup/$photo"
  fi
done

cp snapshot.db "$backup/copy.part"
sync "$backup/copy.part"
cmp snapshot.db "$backup/copy.part"
mv "$backup/copy.part" "$backup/journal-$ETLD_RUN_DATE.db"
rm snapshot.db
find "$backup" -maxdepth 1 -name 'journal-*.db' | sort | head -n -14 | xargs -r -d '\n' rm
