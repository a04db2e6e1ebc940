# A server and three farms. Photos come from ./farms/farm-1 to farm-3, and results go to ./results.
x-image: &image
  image: farmfed
  pull_policy: never
  init: true
  user: "${FARMFED_UID:-1000}"

x-farm: &farm
  <<: *image
  depends_on:
    server:
      condition: service_healthy
  # Docker hands any proxy of the host's to its containers, and that proxy cannot reach the server.
  environment:
    no_proxy: server
  command:
    - sh
    - -c
    - FARM_INVITE=$$(cat /invitation/code) exec farm-client --data /photos --server server:8080 --out /results
  healthcheck:
    test: [CMD, sh, -c, "test -w /state && test -w /results && test -r /photos"]

services:
  # Docker makes missing folders and volumes as root. This step alone runs as root, to hand them to the user.
  permissions:
    <<: *image
    build:
      context: .
      dockerfile: docker/Dockerfile
    pull_policy: build
    user: "0"
    network_mode: none
    command:
      - sh
      - -c
      - >-
        mkdir -p /results/farm-1 /results/farm-2 /results/farm-3 &&
        chown ${FARMFED_UID:-1000} /results /results/farm-? /volumes/* &&
        find /farms -maxdepth 1 -type d -empty -exec chown ${FARMFED_UID:-1000} {} +
    healthcheck:
      disable: true
    volumes:
      - ./results:/results
      - ./farms:/farms
      - server:/volumes/server
      - farm-1:/volumes/farm-1
      - farm-2:/volumes/farm-2
      - farm-3:/volumes/farm-3
      - invitation-1:/volumes/invitation-1
      - invitation-2:/volumes/invitation-2
      - invitation-3:/volumes/invitation-3

  # Draws leaves for any farm without photos, and invites each farm that has no code yet.
  setup:
    <<: *image
    network_mode: none
    depends_on:
      permissions:
        condition: service_completed_successfully
    command:
      - sh
      - -ec
      - |
        farmfed draw /farms
        umask 077
        for n in 1 2 3; do
          [ -s /volumes/invitation-$$n/code ] || farm-server invite farm-$$n > /volumes/invitation-$$n/code
        done
    healthcheck:
      disable: true
    volumes:
      - ./farms:/farms
      - server:/state
      - invitation-1:/volumes/invitation-1
      - invitation-2:/volumes/invitation-2
      - invitation-3:/volumes/invitation-3

  server:
    <<: *image
    depends_on:
      setup:
        condition: service_completed_successfully
    command: [farm-server, --farms, "3", --recipe, "${FARMFED_RECIPE:-default}"]
    healthcheck:
      test: [CMD, farm-server, status, --check]
      interval: 5s
      start_period: 60s
    volumes:
      - server:/state
      - ./results:/results

  farm-1:
    <<: *farm
    volumes:
      - ./farms/farm-1:/photos:ro
      - ./results/farm-1:/results
      - farm-1:/state
      - invitation-1:/invitation:ro

  farm-2:
    <<: *farm
    volumes:
      - ./farms/farm-2:/photos:ro
      - ./results/farm-2:/results
      - farm-2:/state
      - invitation-2:/invitation:ro

  farm-3:
    <<: *farm
    volumes:
      - ./farms/farm-3:/photos:ro
      - ./results/farm-3:/results
      - farm-3:/state
      - invitation-3:/invitation:ro

volumes:
  server:
  farm-1:
  farm-2:
  farm-3:
  invitation-1:
  invitation-2:
  invitation-3:
