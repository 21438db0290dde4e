# An image of the demo. From the repository's root: docker build -f deploy/Dockerfile -t app:1 .

FROM rust:1.95-slim-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release --example demo

FROM debian:bookworm-slim
RUN install --directory --owner=10001 --group=10001 /run/app
COPY --from=build /source/target/release/examples/demo /usr/local/bin/app
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
# Listen on every interface, and keep a socket for `app ctl`.
ENV PORT=8080 TINE_CONTROL=/run/app/control.sock
EXPOSE 8080
# No shell and no init: the master takes the signals and reaps orphans.
ENTRYPOINT ["/usr/local/bin/app"]
