# This needs the local image "etld". In etld's source folder: docker build -f docker/Dockerfile -t etld .
services:
  etld:
    image: etld
    restart: unless-stopped
    env_file: .env
    volumes:
      - .:/project:ro
      # A named volume: SQLite is not safe in a folder shared with Windows or macOS.
      - data:/data
    logging:
      driver: json-file
      options:
        max-size: 5m
        max-file: "3"

volumes:
  data:
