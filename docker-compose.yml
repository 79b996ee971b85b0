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

x-coordinator: &coordinator
  <<: *service
  build: {context: ., dockerfile: server/Dockerfile, args: [PIP_EXTRA_INDEX_URL]}

x-site: &site
  <<: *service
  build: {context: ., dockerfile: clients/Dockerfile, args: [PIP_EXTRA_INDEX_URL]}

x-first-start: &first-start
  restart: "no"
  network_mode: none

x-runner: &runner
  <<: *site
  depends_on:
    setup: {condition: service_completed_successfully}
  healthcheck:
    test: [CMD, test, -e, /tmp/ready]
    interval: 5s
    start_period: 10m

x-supernode: &supernode
  <<: *site
  # Without --isolation=process, a SuperNode runs whatever code the coordinator sends.
  command: >-
    flower-supernode --superlink proxy:8443 --root-certificates=/public/ca.crt
    --auth-supernode-private-key=keys/site --isolation=process --host=0.0.0.0 --port=9094
  healthcheck:
    test: [CMD, curl, --fail, --silent, "http://localhost:9094/health"]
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

  superlink:
    <<: *coordinator
    command: >-
      flower-superlink --ssl-ca-certfile=tls/ca.crt --ssl-certfile=tls/server.pem --ssl-keyfile=tls/server.key
      --enable-supernode-auth --disable-runtime-dependency-installation --database=state/superlink.db
      --host=0.0.0.0 --port=8000
    volumes: ["coordinator:/fedmeta", "./demo-run:/run-folder"]
    networks: [control]
    depends_on:
      setup: {condition: service_completed_successfully}
      run-folder: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD, curl, --fail, --silent, --cacert, tls/ca.crt, "https://localhost:8000/health"]
      interval: 5s
      start_period: 2m

  proxy:
    <<: *coordinator
    command: nginx -e stderr -c /etc/fedmeta/nginx.conf
    ports: ["127.0.0.1:8443:8443"]
    volumes: ["coordinator:/fedmeta:ro"]
    networks: [control, outside]
    depends_on:
      superlink: {condition: service_healthy, restart: true}
    healthcheck:
      test: [CMD, curl, --silent, --cacert, tls/ca.crt, "https://localhost:8443/"]
      interval: 5s

  register:
    <<: *coordinator
    restart: "no"
    command: fedmeta deploy demo register --public /public --superlink superlink:8000
    volumes: ["coordinator:/fedmeta:ro", "public:/public:ro"]
    networks: [control]
    depends_on:
      superlink: {condition: service_healthy}
      key-0: {condition: service_completed_successfully}
      key-1: {condition: service_completed_successfully}
      key-2: {condition: service_completed_successfully}

  run:
    <<: *coordinator
    restart: on-failure:10
    command: fedmeta deploy demo run /run-folder --superlink superlink:8000
    volumes: ["coordinator:/fedmeta:ro", "./demo-run:/run-folder"]
    networks: [control]
    depends_on:
      supernode-0: {condition: service_healthy}
      supernode-1: {condition: service_healthy}
      supernode-2: {condition: service_healthy}

  key-0:
    <<: [*first-start, *site]
    command: fedmeta deploy demo key hospital-0 --public /public
    volumes: ["key-0:/fedmeta", "public:/public"]

  runner-0:
    <<: *runner
    command: >-
      fedmeta deploy demo site /demo.toml hospital-0
      --public /public --supernode supernode-0:9094 --ready-file /tmp/ready
    volumes: ["./scenarios/demo.toml:/demo.toml:ro", "hospital-0:/fedmeta", "public:/public:ro"]
    networks: [hospital-0]

  supernode-0:
    <<: *supernode
    volumes: ["key-0:/fedmeta:ro", "public:/public:ro"]
    networks: [hospital-0, outside]
    depends_on:
      runner-0: {condition: service_healthy}
      register: {condition: service_completed_successfully}
      proxy: {condition: service_healthy}

  key-1:
    <<: [*first-start, *site]
    command: fedmeta deploy demo key hospital-1 --public /public
    volumes: ["key-1:/fedmeta", "public:/public"]

  runner-1:
    <<: *runner
    command: >-
      fedmeta deploy demo site /demo.toml hospital-1
      --public /public --supernode supernode-1:9094 --ready-file /tmp/ready
    volumes: ["./scenarios/demo.toml:/demo.toml:ro", "hospital-1:/fedmeta", "public:/public:ro"]
    networks: [hospital-1]

  supernode-1:
    <<: *supernode
    volumes: ["key-1:/fedmeta:ro", "public:/public:ro"]
    networks: [hospital-1, outside]
    depends_on:
      runner-1: {condition: service_healthy}
      register: {condition: service_completed_successfully}
      proxy: {condition: service_healthy}

  key-2:
    <<: [*first-start, *site]
    command: fedmeta deploy demo key hospital-2 --public /public
    volumes: ["key-2:/fedmeta", "public:/public"]

  runner-2:
    <<: *runner
    command: >-
      fedmeta deploy demo site /demo.toml hospital-2
      --public /public --supernode supernode-2:9094 --ready-file /tmp/ready
    volumes: ["./scenarios/demo.toml:/demo.toml:ro", "hospital-2:/fedmeta", "public:/public:ro"]
    networks: [hospital-2]

  supernode-2:
    <<: *supernode
    volumes: ["key-2:/fedmeta:ro", "public:/public:ro"]
    networks: [hospital-2, outside]
    depends_on:
      runner-2: {condition: service_healthy}
      register: {condition: service_completed_successfully}
      proxy: {condition: service_healthy}

networks:
  outside: {}
  control: {internal: true}
  hospital-0: {internal: true}
  hospital-1: {internal: true}
  hospital-2: {internal: true}

volumes:
  coordinator: {}
  public: {}
  key-0: {}
  hospital-0: {}
  key-1: {}
  hospital-1: {}
  key-2: {}
  hospital-2: {}
