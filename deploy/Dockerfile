# The broker. From the checkout: docker build --file deploy/Dockerfile --tag surety .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /out

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && install --directory --owner 65532 --group 65532 --mode 700 /var/lib/surety
COPY --from=build /out/bin/surety /usr/local/bin/
USER 65532:65532
WORKDIR /var/lib/surety
VOLUME /var/lib/surety
EXPOSE 8443
ENTRYPOINT ["surety"]
CMD ["broker", "serve"]
