# The two bases must be of one Debian release: the binary links the system's glibc and OpenSSL.
ARG BUILD_IMAGE=docker.io/library/rust:1.95-trixie
ARG RUNTIME_IMAGE=gcr.io/distroless/cc-debian13:nonroot

# Needs Rust, make, pkg-config, C and C++ compilers and OpenSSL's headers.
FROM ${BUILD_IMAGE} AS build
WORKDIR /build
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/build/target \
    cargo build --release --locked --bin pillion && cp target/release/pillion /pillion

# Needs glibc, libgcc, OpenSSL 3 and CA certificates, and no shell.
FROM ${RUNTIME_IMAGE}
LABEL org.opencontainers.image.title="Pillion" \
      org.opencontainers.image.description="A Kafka consumer sidecar" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /pillion /usr/local/bin/pillion
# Numeric, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
EXPOSE 9480
ENTRYPOINT ["pillion"]
CMD ["run"]
