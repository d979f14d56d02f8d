#!/usr/bin/env bash
# Dumps the database $SOURCE to the backup folder, and keeps the $KEEP latest dumps.
set -euo pipefail
backup=${BACKUP_DIR:-backup}
# A dump holds all the data, so only its owner may read it.
umask 077

if ! mkdir -p "$backup" || [[ ! -w $backup ]]; then
  echo "user $(id -u) cannot write to $backup; on the host: sudo chown $(id -u) backup" >&2
  exit 1
fi

# A dump gets its name, and old ones go, only once it has been read back to its end.
part=$backup/dump.part
trap 'rm -f "$part"' EXIT
pg_dump --no-password --format custom --file "$part" --dbname "$SOURCE"
pg_restore --file /dev/null "$part"
sync "$part"
echo "::note $(du -h "$part" | cut -f1) in database-$ETLD_RUN_DATE.dump"
mv "$part" "$backup/database-$ETLD_RUN_DATE.dump"
find "$backup" -maxdepth 1 -name 'database-*.dump' | sort | head -n "-$KEEP" | xargs -r -d '\n' rm
