# Printed by `motorcade compose`. Start it with `docker compose up` in the directory where it was printed.
# Settings come from the environment or from .env: see docs/testbed.md.

x-container: &container
  image: ${MOTORCADE_IMAGE:-motorcade}
  pull_policy: never
  working_dir: "/project"
  read_only: true
  tmpfs: ["/scratch:mode=1777,exec"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-environment: &environment
  FLWR_TELEMETRY_ENABLED: "0"
  FLWR_DISABLE_UPDATE_CHECK: "1"
  FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION: "1"
  FLWR_TRACING_ENABLED: "0"

x-node: &node
  <<: *container
  environment: *environment
  dns: 127.0.0.1 # so that no external server is asked for the name of a stopped container
  dns_search: .
  depends_on:
    setup: {condition: service_completed_successfully}
  healthcheck:
    test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/7000"]
    interval: 10s
    start_period: 2m

x-files:
  - &files0 {"type": "bind", "source": ".", "target": "/project", "read_only": true}

networks:
  default:
    internal: true
    driver_opts:
      com.docker.network.bridge.inhibit_ipv4: "true" # nor can the host reach a container

services:
  # Creates the keys, gives ./runs to the owner of this directory, and exits.
  setup:
    <<: *container
    image: motorcade
    build: "."
    command: [setup]
    user: root
    cap_add: [CHOWN, DAC_OVERRIDE, FOWNER]
    network_mode: none
    volumes:
      - *files0
      - &runs {"type": "bind", "source": "./runs", "target": "/project/runs", "bind": {"create_host_path": true}}
      - server:/keys/server
      - uav0:/keys/uav0
      - uav1:/keys/uav1
      - rsu0:/keys/rsu0
      - rsu1:/keys/rsu1
      - rsu2:/keys/rsu2
      - rsu3:/keys/rsu3
      - vehicle0:/keys/vehicle0
      - vehicle1:/keys/vehicle1
      - vehicle2:/keys/vehicle2
      - vehicle3:/keys/vehicle3
      - vehicle4:/keys/vehicle4
      - vehicle5:/keys/vehicle5
      - vehicle6:/keys/vehicle6
      - vehicle7:/keys/vehicle7
      - vehicle8:/keys/vehicle8
      - vehicle9:/keys/vehicle9
      - vehicle10:/keys/vehicle10
      - vehicle11:/keys/vehicle11
      - vehicle12:/keys/vehicle12
      - vehicle13:/keys/vehicle13
      - vehicle14:/keys/vehicle14
      - vehicle15:/keys/vehicle15

  server:
    <<: *node
    command: ["server", "--scenario=testbed", "--hosts", "uav0", "uav1", "rsu0", "rsu1", "rsu2", "rsu3", "vehicle0", "vehicle1", "vehicle2", "vehicle3", "vehicle4", "vehicle5", "vehicle6", "vehicle7", "vehicle8", "vehicle9", "vehicle10", "vehicle11", "vehicle12", "vehicle13", "vehicle14", "vehicle15"]
    user: root # until it has read the owner of this directory; it then runs as that user
    cap_add: [SETUID, SETGID]
    environment:
      <<: *environment
      MOTORCADE_SCENARIO: ${MOTORCADE_SCENARIO:-}
      MOTORCADE_SET: ${MOTORCADE_SET:-}
      MOTORCADE_RESUME: ${MOTORCADE_RESUME:-}
      MOTORCADE_TIME_SCALE: ${MOTORCADE_TIME_SCALE:-}
      MOTORCADE_DEADLINE_S: ${MOTORCADE_DEADLINE_S:-}
      MOTORCADE_SILENCE_S: ${MOTORCADE_SILENCE_S:-}
      MOTORCADE_WAIT_S: ${MOTORCADE_WAIT_S:-}
      MOTORCADE_MESSAGE_MB: ${MOTORCADE_MESSAGE_MB:-}
    volumes: [*files0, *runs, "server:/keys:ro"]

  uav0: {<<: *node, command: ["uav0"], volumes: [*files0, "uav0:/keys:ro"]}
  uav1: {<<: *node, command: ["uav1"], volumes: [*files0, "uav1:/keys:ro"]}
  rsu0: {<<: *node, command: ["rsu0"], volumes: [*files0, "rsu0:/keys:ro"]}
  rsu1: {<<: *node, command: ["rsu1"], volumes: [*files0, "rsu1:/keys:ro"]}
  rsu2: {<<: *node, command: ["rsu2"], volumes: [*files0, "rsu2:/keys:ro"]}
  rsu3: {<<: *node, command: ["rsu3"], volumes: [*files0, "rsu3:/keys:ro"]}
  vehicle0: {<<: *node, command: ["vehicle0"], volumes: [*files0, "vehicle0:/keys:ro"]}
  vehicle1: {<<: *node, command: ["vehicle1"], volumes: [*files0, "vehicle1:/keys:ro"]}
  vehicle2: {<<: *node, command: ["vehicle2"], volumes: [*files0, "vehicle2:/keys:ro"]}
  vehicle3: {<<: *node, command: ["vehicle3"], volumes: [*files0, "vehicle3:/keys:ro"]}
  vehicle4: {<<: *node, command: ["vehicle4"], volumes: [*files0, "vehicle4:/keys:ro"]}
  vehicle5: {<<: *node, command: ["vehicle5"], volumes: [*files0, "vehicle5:/keys:ro"]}
  vehicle6: {<<: *node, command: ["vehicle6"], volumes: [*files0, "vehicle6:/keys:ro"]}
  vehicle7: {<<: *node, command: ["vehicle7"], volumes: [*files0, "vehicle7:/keys:ro"]}
  vehicle8: {<<: *node, command: ["vehicle8"], volumes: [*files0, "vehicle8:/keys:ro"]}
  vehicle9: {<<: *node, command: ["vehicle9"], volumes: [*files0, "vehicle9:/keys:ro"]}
  vehicle10: {<<: *node, command: ["vehicle10"], volumes: [*files0, "vehicle10:/keys:ro"]}
  vehicle11: {<<: *node, command: ["vehicle11"], volumes: [*files0, "vehicle11:/keys:ro"]}
  vehicle12: {<<: *node, command: ["vehicle12"], volumes: [*files0, "vehicle12:/keys:ro"]}
  vehicle13: {<<: *node, command: ["vehicle13"], volumes: [*files0, "vehicle13:/keys:ro"]}
  vehicle14: {<<: *node, command: ["vehicle14"], volumes: [*files0, "vehicle14:/keys:ro"]}
  vehicle15: {<<: *node, command: ["vehicle15"], volumes: [*files0, "vehicle15:/keys:ro"]}

volumes:
  server:
  uav0:
  uav1:
  rsu0:
  rsu1:
  rsu2:
  rsu3:
  vehicle0:
  vehicle1:
  vehicle2:
  vehicle3:
  vehicle4:
  vehicle5:
  vehicle6:
  vehicle7:
  vehicle8:
  vehicle9:
  vehicle10:
  vehicle11:
  vehicle12:
  vehicle13:
  vehicle14:
  vehicle15:
