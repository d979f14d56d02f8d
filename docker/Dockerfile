ARG BUILD_IMAGE=rust:1.95-bookworm
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
# "dev" builds sooner, and gives a larger and slower binary.
ARG CARGO_PROFILE=release
WORKDIR /src

# The dependencies get a layer of their own, which outlives changes to the source.
COPY Cargo.toml Cargo.lock ./
RUN mkdir etl && touch etl/lib.rs \
 && cargo build --locked --profile "$CARGO_PROFILE" --lib

# Linked statically, so that the binary can be copied into any image.
# Without the touch, cargo could take the empty library above for the newer one.
COPY etl etl
# `etld init` embeds these.
COPY examples/demo examples/demo
COPY examples/equities examples/equities
COPY examples/journal examples/journal
RUN touch etl/lib.rs \
 && CARGO_INCREMENTAL=0 cargo rustc --locked --profile "$CARGO_PROFILE" --bin etld -- -C target-feature=+crt-static \
 && mv target/*/etld /etld \
 && rm -r target

FROM ${BASE_IMAGE}
# A new named volume takes its owner from the folder that it covers.
RUN groupadd --gid 10001 etld \
 && useradd --uid 10001 --gid etld --no-log-init --create-home etld \
 && install -d -o etld -g etld /data
COPY --from=build /etld /usr/local/bin/etld
COPY LICENSE LICENSE-DejaVu /usr/share/doc/etld/
# The demo is mounted alone, at /project, and reads its SQL from ../equities.
COPY examples/equities/sql /equities/sql

ENV ETLD_CONFIG=/project ETLD_DATA_DIR=/data
WORKDIR /project
USER 10001:10001
HEALTHCHECK --interval=30s --timeout=10s --start-period=30s CMD ["etld", "health"]
ENTRYPOINT ["etld"]
CMD ["daemon"]
