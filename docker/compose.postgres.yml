# Keeps the ledger and the data in PostgreSQL, so that replicas can share the pipelines. Add to .env:
#   COMPOSE_PATH_SEPARATOR=:
#   COMPOSE_FILE=docker-compose.yml:docker/compose.postgres.yml
#   POSTGRES_PASSWORD=   (letters and digits, as it goes into a URL: openssl rand -hex 16)
# and run: docker compose up -d --scale etld=3
services:
  etld:
    environment:
      - ETLD_DATABASE_URL=postgres://etld:${POSTGRES_PASSWORD}@postgres/etld
      - ETLD_LEDGER_URL=postgres://etld:${POSTGRES_PASSWORD}@postgres/etld
    depends_on:
      postgres:
        condition: service_healthy

  postgres:
    image: postgres:17-bookworm
    restart: unless-stopped
    environment:
      - POSTGRES_USER=etld
      - POSTGRES_DB=etld
      - POSTGRES_PASSWORD=${POSTGRES_PASSWORD:?set it in .env, to letters and digits}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP: the server that sets up a new volume answers on its socket only.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=etld]
      interval: 3s
      start_period: 60s
    logging:
      driver: json-file
      options:
        max-size: 5m
        max-file: "3"

volumes:
  postgres:
