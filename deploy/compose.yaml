# A server whose container is left alone, and a release container that brings each new image to it. To deploy:
#
#   RELEASE=app:2 docker compose up --detach --no-deps release && docker compose exec release in-place verdict
services:
  server:
    # Only its libraries are used. To change it is to replace the container, which closes the connections.
    image: ${SERVER:-app:1}
    entrypoint: [in-place, serve]
    ports: ["127.0.0.1:8080:8080"]
    volumes: [releases:/releases, run:/run/app]
    stop_grace_period: 30s
    restart: unless-stopped
  release:
    image: ${RELEASE:-app:1}
    entrypoint: [in-place, release]
    network_mode: none
    volumes: [releases:/releases, run:/run/app]
    healthcheck: { disable: true }
    restart: unless-stopped
volumes:
  releases:
  run:
