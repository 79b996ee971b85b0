# A fedmeta coordinator. The SuperLink's Control API has no authentication, so only the proxy is published.

x-service: &service
  pull_policy: never
  user: "10001:10001"
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

services:
  superlink:
    <<: *service
    image: fedmeta-coordinator
    command: >-
      flower-superlink --ssl-ca-certfile=tls/ca.crt --ssl-certfile=tls/server.pem --ssl-keyfile=tls/server.key
      --enable-supernode-auth --disable-runtime-dependency-installation --database=state/superlink.db
      --host=0.0.0.0 --port=8000
    environment:
      FEDMETA_SUPERLINK: localhost:8000
    volumes:
      - .:/fedmeta
    networks: [control]
    healthcheck:
      test: [CMD, curl, --fail, --silent, --cacert, tls/ca.crt, "https://localhost:8000/health"]
      interval: 5s
      start_period: 2m

  proxy:
    <<: *service
    image: fedmeta-coordinator
    command: nginx -e stderr -c /etc/fedmeta/nginx.conf
    ports: ["8443:8443"]
    volumes:
      - ./tls:/fedmeta/tls:ro
    networks: [control, outside]
    depends_on:
      superlink: {condition: service_healthy, restart: true}
    healthcheck:
      test: [CMD, curl, --silent, --cacert, tls/ca.crt, "https://localhost:8443/"]
      interval: 5s

networks:
  control: {internal: true}
  outside: {}
