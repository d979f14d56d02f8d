# `docker compose up` runs the demo. Copy .env.example to .env to add Telegram or your own project.
services:
  etld:
    build:
      context: .
      dockerfile: docker/Dockerfile
    restart: unless-stopped
    # A later file wins. An `environment` list would not do: a name in it that is not set blanks the files' value.
    env_file:
      - docker/inherited.env
      # Naming .env outright would fail where there is none, so .env names itself.
      - ${ETLD_ENV_FILE:-.env.example}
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
