# `docker compose up` runs the demo. Copy .env.example to .env to add Telegram or your own project.
services:
  etld:
    build:
      context: .
      dockerfile: docker/Dockerfile
    restart: unless-stopped
    # Naming .env outright would fail where there is none, so .env names itself.
    env_file: ${ETLD_ENV_FILE:-.env.example}
    # These also come from the shell, or from a .env that does not name itself.
    environment:
      - TELEGRAM_BOT_TOKEN
      - TELEGRAM_BOT_TOKEN_FILE
      - TELEGRAM_CHAT_ID
      - TELEGRAM_API_URL
      - DATABASE_URL
      - TICKERS
      - ETLD_LOG
      - ETLD_LOG_FORMAT
    volumes:
      - ${ETLD_PROJECT:-./examples/demo}:/project:ro
      # A named volume: SQLite is not safe in a folder shared with Windows or macOS.
      - data:/data
    logging:
      driver: json-file
      options:
        max-size: 5m
        max-file: "3"

volumes:
  data:
