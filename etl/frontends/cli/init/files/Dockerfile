# The image with your tools. etld is one static file, copied in. After a change: docker compose up -d --build
ARG ETLD_IMAGE=etld
ARG BASE_IMAGE=@BASE@

FROM ${ETLD_IMAGE} AS binary

FROM ${BASE_IMAGE}
@TOOLS@

RUN groupadd --gid 10001 etld \
 && useradd --uid 10001 --gid etld --no-log-init --create-home etld \
 && install -d -o etld -g etld /data
COPY --from=binary /usr/local/bin/etld /usr/local/bin/etld

ENV ETLD_CONFIG=/project ETLD_DATA_DIR=/data
WORKDIR /project
USER 10001:10001
STOPSIGNAL SIGTERM
HEALTHCHECK --interval=30s --timeout=10s --start-period=30s CMD ["etld", "health"]
ENTRYPOINT ["etld"]
CMD ["daemon"]
