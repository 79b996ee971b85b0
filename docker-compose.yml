# A demo federation on one machine: a coordinator and three generated hospitals. `docker compose up` trains
# scenarios/demo.toml and leaves the run folder in demo-run/. For real sites, see docs/deployment.md.

name: fedmeta-demo

x-service: &service
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  environment:
    no_proxy: "*"   # Nothing here leaves the machine, whatever proxy Docker names.

x-coordinator: &coordinator
  <<: *service
  build: {context: ., dockerfile: server/Dockerfile, args: [PIP_EXTRA_INDEX_URL]}

x-site: &site
  <<: *service
  build: {context: ., dockerfile: clients/Dockerfile, args: [PIP_EXTRA_INDEX_URL]}

x-first-start: &first-start
  restart: "no"
  network_mode: none

# Services that meet on loopback share the namespace of one of these, so each can restart without losing the others.
x-network: &network
  command: sleep infinity
  networks: [federation]

x-runner: &runner
  <<: *site
  healthcheck:
    test: [CMD, sh, -c, "test -e /tmp/ready || { cat /tmp/ready.reason; exit 1; }"]
    interval: 5s
    start_period: 10m

x-supernode: &supernode
  <<: *site
  # Without --isolation=process, a SuperNode runs whatever code the coordinator sends.
  command: >-
    flower-supernode --superlink proxy:8443 --root-certificates=/public/ca.crt
    --auth-supernode-private-key=keys/site --isolation=process --superexec-auth-secret-file=/secret/runner
    --host=127.0.0.1 --port=9094
  healthcheck:
    test: [CMD, curl, --fail, --silent, --show-error, "http://127.0.0.1:9094/health"]
    interval: 10s
    start_period: 1m

services:
  # Docker creates the host's folder for root. This is the one command that runs as root, so that no other has to.
  run-folder:
    <<: [*first-start, *coordinator]
    user: root
    cap_add: [FOWNER]
    command: chmod a+rwx /run-folder
    volumes: ["./demo-run:/run-folder"]

  setup:
    <<: [*first-start, *coordinator]
    command: fedmeta deploy demo coordinator /demo.toml proxy:8443 --public /public
    volumes: ["./scenarios/demo.toml:/demo.toml:ro", "coordinator:/fedmeta", "public:/public"]

  network:
    <<: [*network, *coordinator]
    ports: ["127.0.0.1:8443:8443"]
    networks:
      federation: {aliases: [proxy]}

  superlink:
    <<: *coordinator
    command: >-
      flower-superlink --ssl-ca-certfile=tls/ca.crt --ssl-certfile=tls/server.pem --ssl-keyfile=tls/server.key
      --enable-supernode-auth --disable-runtime-dependency-installation --database=state/superlink.db
      --host=127.0.0.1 --port=8000
    volumes: ["coordinator:/fedmeta", "./demo-run:/run-folder"]
    network_mode: service:network
    depends_on:
      setup: {condition: service_completed_successfully}
      run-folder: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD, curl, --fail, --silent, --show-error, --cacert, tls/ca.crt, "https://127.0.0.1:8000/health"]
      interval: 5s
      start_period: 2m

  proxy:
    <<: *coordinator
    command: nginx -e stderr -c /etc/fedmeta/nginx.conf
    volumes: ["coordinator:/fedmeta:ro"]
    network_mode: service:network
    depends_on:
      superlink: {condition: service_healthy}
    healthcheck:
      test: [CMD, curl, --silent, --show-error, --cacert, tls/ca.crt, "https://localhost:8443/"]
      interval: 5s

  register:
    <<: *coordinator
    restart: "no"
    command: fedmeta deploy demo register --public /public --superlink 127.0.0.1:8000
    volumes: ["coordinator:/fedmeta:ro", "public:/public:ro"]
    network_mode: service:network
    depends_on:
      superlink: {condition: service_healthy}
      key-0: {condition: service_completed_successfully}
      key-1: {condition: service_completed_successfully}
      key-2: {condition: service_completed_successfully}

  run:
    <<: *coordinator
    restart: on-failure:10
    command: fedmeta deploy demo run /run-folder --superlink 127.0.0.1:8000
    volumes: ["coordinator:/fedmeta:ro", "./demo-run:/run-folder"]
    network_mode: service:network
    depends_on:
      supernode-0: {condition: service_healthy}
      supernode-1: {condition: service_healthy}
      supernode-2: {condition: service_healthy}

  key-0:
    <<: [*first-start, *site]
    command: fedmeta deploy demo key hospital-0 --public /public --secret-file /secret/runner
    volumes: ["key-0:/fedmeta", "secret-0:/secret", "public:/public"]

  network-0:
    <<: [*network, *site]

  runner-0:
    <<: *runner
    command: >-
      fedmeta deploy demo site /demo.toml hospital-0 --public /public --peers /peers
      --supernode 127.0.0.1:9094 --secret-file /secret/runner --ready-file /tmp/ready
    volumes:
      - ./scenarios/demo.toml:/demo.toml:ro
      - hospital-0:/fedmeta
      - secret-0:/secret:ro
      - public:/public:ro
      - peers:/peers
    network_mode: service:network-0
    depends_on:
      setup: {condition: service_completed_successfully}
      key-0: {condition: service_completed_successfully}

  supernode-0:
    <<: *supernode
    volumes: ["key-0:/fedmeta:ro", "secret-0:/secret:ro", "public:/public:ro"]
    network_mode: service:network-0
    depends_on:
      runner-0: {condition: service_healthy}
      register: {condition: service_completed_successfully}
      proxy: {condition: service_healthy}

  key-1:
    <<: [*first-start, *site]
    command: fedmeta deploy demo key hospital-1 --public /public --secret-file /secret/runner
    volumes: ["key-1:/fedmeta", "secret-1:/secret", "public:/public"]

  network-1:
    <<: [*network, *site]

  runner-1:
    <<: *runner
    command: >-
      fedmeta deploy demo site /demo.toml hospital-1 --public /public --peers /peers
      --supernode 127.0.0.1:9094 --secret-file /secret/runner --ready-file /tmp/ready
    volumes:
      - ./scenarios/demo.toml:/demo.toml:ro
      - hospital-1:/fedmeta
      - secret-1:/secret:ro
      - public:/public:ro
      - peers:/peers
    network_mode: service:network-1
    depends_on:
      setup: {condition: service_completed_successfully}
      key-1: {condition: service_completed_successfully}

  supernode-1:
    <<: *supernode
    volumes: ["key-1:/fedmeta:ro", "secret-1:/secret:ro", "public:/public:ro"]
    network_mode: service:network-1
    depends_on:
      runner-1: {condition: service_healthy}
      register: {condition: service_completed_successfully}
      proxy: {condition: service_healthy}

  key-2:
    <<: [*first-start, *site]
    command: fedmeta deploy demo key hospital-2 --public /public --secret-file /secret/runner
    volumes: ["key-2:/fedmeta", "secret-2:/secret", "public:/public"]

  network-2:
    <<: [*network, *site]

  runner-2:
    <<: *runner
    command: >-
      fedmeta deploy demo site /demo.toml hospital-2 --public /public --peers /peers
      --supernode 127.0.0.1:9094 --secret-file /secret/runner --ready-file /tmp/ready
    volumes:
      - ./scenarios/demo.toml:/demo.toml:ro
      - hospital-2:/fedmeta
      - secret-2:/secret:ro
      - public:/public:ro
      - peers:/peers
    network_mode: service:network-2
    depends_on:
      setup: {condition: service_completed_successfully}
      key-2: {condition: service_completed_successfully}

  supernode-2:
    <<: *supernode
    volumes: ["key-2:/fedmeta:ro", "secret-2:/secret:ro", "public:/public:ro"]
    network_mode: service:network-2
    depends_on:
      runner-2: {condition: service_healthy}
      register: {condition: service_completed_successfully}
      proxy: {condition: service_healthy}

networks:
  federation: {}

volumes:
  coordinator: {}
  public: {}
  peers: {}   # The hospitals swap their masking keys here, where the coordinator cannot replace them.
  key-0: {}
  secret-0: {}
  hospital-0: {}
  key-1: {}
  secret-1: {}
  hospital-1: {}
  key-2: {}
  secret-2: {}
  hospital-2: {}
