# A fedmeta site. It publishes no port. The SuperNode has the key and the way out, and the runner has the data.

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
  runner:
    <<: *service
    image: fedmeta-site
    command: fedmeta deploy serve --supernode supernode:9094 --ready-file /tmp/ready
    volumes:
      - ./policy.toml:/fedmeta/policy.toml:ro
      - ./tokenizer.json:/fedmeta/tokenizer.json:ro
      - ./ledger:/fedmeta/ledger
      - ./models:/fedmeta/models
      - type: bind
        source: "/srv/notes.csv"
        target: "/srv/notes.csv"
        read_only: true
    networks: [inside]
    healthcheck:
      test: [CMD, test, -e, /tmp/ready]
      interval: 5s
      start_period: 10m

  supernode:
    <<: *service
    image: fedmeta-site
    command:
      - flower-supernode
      - --superlink
      - "hub.example.org:8443"
      - --root-certificates=keys/ca.crt
      - --auth-supernode-private-key=keys/site
      - --isolation=process   # Without this, the SuperNode runs whatever code the coordinator sends.
      - --host=0.0.0.0
      - --port=9094
    volumes:
      - ./keys:/fedmeta/keys:ro
    networks: [inside, outside]
    depends_on:
      runner: {condition: service_healthy}
    healthcheck:
      test: [CMD, curl, --fail, --silent, "http://localhost:9094/health"]
      interval: 10s
      start_period: 1m

networks:
  inside: {internal: true}
  outside: {}
