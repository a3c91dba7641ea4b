# Kafka, the ledger and the example app, in one image. BASE must have Java 17 or later and Python 3.
ARG BASE=packages

FROM docker.io/library/debian:trixie-slim AS packages
RUN apt-get update && apt-get install -y --no-install-recommends openjdk-21-jre-headless python3

FROM ${BASE}
WORKDIR /harness
COPY jars jars
COPY broker ledger.py worker.py ./
USER 65532:65532
CMD ["python3", "worker.py"]
