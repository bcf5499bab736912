# An aggregator, Mosquitto and a device on one machine. docs/reference/deploying.md has the steps.
name: fedprompt

x-hardened: &hardened
  user: "10001"
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  ulimits: {core: 0}  # a core dump would show people
  restart: unless-stopped
  logging: {driver: local}  # which is rotated

x-hub-build: &hub-build
  context: ../..
  args: {EXTRAS: provision}

x-bundle: &bundle
  type: bind
  source: ./bundle
  target: /bundle
  read_only: true
  bind: {create_host_path: false}

services:
  provision:
    <<: *hardened
    profiles: [setup]
    build: *hub-build
    restart: "no"
    network_mode: none
    entrypoint: [fedprompt, provision, --out, /credentials/fleet]
    command: [--host, mosquitto, --host, localhost, --device, door, --events, "site/{device}/events"]
    volumes:
      - {type: volume, source: credentials, target: /credentials}

  # Each of the others sees only its own credentials.
  mosquitto:
    <<: *hardened
    image: eclipse-mosquitto:2.0
    command: [mosquitto, -c, /credentials/fleet/broker/mosquitto.conf]
    ports: ["127.0.0.1:8883:8883"]
    volumes:
      - type: volume
        source: credentials
        target: /credentials/fleet/broker
        read_only: true
        volume: {subpath: fleet/broker}

  aggregator:
    <<: *hardened
    build: *hub-build
    depends_on: [mosquitto]
    command: [fedprompt, serve, --config, /config/aggregator.toml]
    environment:
      FEDPROMPT_STATUS_TOKEN: ${STATUS_TOKEN:?Put STATUS_TOKEN in .env}
    ports: ["127.0.0.1:9583:9583"]
    volumes:
      - *bundle
      - {type: bind, source: ./config, target: /config, read_only: true}
      - {type: volume, source: aggregator-state, target: /state}
      - type: volume
        source: credentials
        target: /credentials/fleet/aggregator
        read_only: true
        volume: {subpath: fleet/aggregator}
    healthcheck:
      test: [CMD, python, /config/probe.py, "9583", /health, FEDPROMPT_STATUS_TOKEN]
      start_period: 1m

  device:
    <<: *hardened
    build:
      context: ../..
      args: {EXTRAS: "cpu,video,api,tune"}
    depends_on: [mosquitto]
    command: [edge_runtime, run, --config, /config/device.toml]
    environment:
      FEDPROMPT_API_TOKEN: ${TOKEN:?Put TOKEN in .env}
      CAMERA: ${CAMERA:?Put CAMERA in .env}
    ports: ["127.0.0.1:8000:8000"]
    stop_grace_period: 30s
    volumes:
      - *bundle
      - {type: bind, source: ./config, target: /config, read_only: true}
      - {type: volume, source: device-state, target: /state}
      - type: volume
        source: credentials
        target: /credentials/fleet/device-door
        read_only: true
        volume: {subpath: fleet/device-door}
    healthcheck:
      test: [CMD, python, /config/probe.py, "8000", /v1/health, FEDPROMPT_API_TOKEN]
      start_period: 2m

volumes:
  credentials:
  aggregator-state:
  device-state:
