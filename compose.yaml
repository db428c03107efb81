# docker compose up                       bubblewrap sandboxes, on localhost:9000 and localhost:8080
# docker compose up agentfense-docker     the same, and Docker sandboxes on this host's engine
x-server: &server
  image: agentfense-server
  build:
    context: .
    network: host
    args:
      BASE: ${AGENTFENSE_BASE_IMAGE:-debian:bookworm-slim}
  restart: unless-stopped
  stop_grace_period: 5m
  # The server listens on the host's own loopback. A published port would hide who is calling.
  network_mode: host
  environment:
    - AGENTFENSE_SERVER_GRPC_ADDR
    - AGENTFENSE_SERVER_HTTP_ADDR
    - AGENTFENSE_ACCESS_UIDS=${AGENTFENSE_ACCESS_UIDS:-${SUDO_UID:-}}  # Beside root.
    - AGENTFENSE_ENDPOINT=${AGENTFENSE_SERVER_GRPC_ADDR:-localhost:9000}
  cap_drop: [ALL]
  cap_add:
    - SYS_ADMIN     # mounts and namespaces
    - SYS_CHROOT    # entering a sandbox's mount namespace
    - NET_ADMIN     # bringing up a sandbox's loopback
    - SYS_PTRACE    # the gate reads paths from commands' memory
    - SETUID        # becoming the sandbox's user,
    - SETGID        # its group,
    - SETPCAP       # and emptying its bounding set
    - CHOWN         # giving files to that user
    - FOWNER        # setting their modes and times
    - DAC_OVERRIDE  # reading what it wrote
    - LEASE         # seeing which files it has open for writing
    - KILL          # ending its commands
  security_opt:
    - seccomp=unconfined   # Docker's profile blocks pivot_root. Commands get a stricter one from the server.
    - apparmor=unconfined  # Docker's profile blocks all mounts.

services:
  agentfense:
    <<: *server
    volumes:
      - data:/var/lib/agentfense

  # Whoever controls this container controls the host, as with any that has the engine's socket.
  agentfense-docker:
    <<: *server
    profiles: [docker]
    pid: host     # The server enters containers by their process,
    cgroup: host  # and joins their cgroups.
    volumes:
      - data:/var/lib/agentfense
      - ${AGENTFENSE_DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
      - /sys/fs/cgroup:/sys/fs/cgroup

volumes:
  data:
