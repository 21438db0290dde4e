# An image of the demo. From the repository's root: docker build -f deploy/Dockerfile -t app:1 .

FROM rust:1.95-slim-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release --example demo

FROM debian:bookworm-slim
# Open to any --user. With --read-only, add --tmpfs /run/app.
RUN install --directory --mode=1777 /run/app /releases
# For a release container; see compose.yaml and statefulset.yaml.
COPY --from=build /source/deploy/in-place /usr/local/bin/
COPY --from=build /source/target/release/examples/demo /usr/local/bin/app
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
# Listen on every interface, and keep a socket for `app ctl`.
ENV PORT=8080 TINE_CONTROL=/run/app/control.sock
EXPOSE 8080
HEALTHCHECK --interval=5s --start-period=2m --retries=2 CMD ["/usr/local/bin/app", "ctl", "health"]
# No shell and no init: the master takes the signals and reaps orphans.
ENTRYPOINT ["/usr/local/bin/app"]
