# Adds the host folder that the nightly backup goes to. User 10001 must be able to write to it.
services:
  etld:
    volumes:
      - ${BACKUP_FOLDER:-./backup}:/backup
