ARG BASE=debian:bookworm-slim
FROM ${BASE}

# Bubblewrap sandboxes see this image's /usr, so these are also the tools that commands have.
ARG TOOLS="python3-pip curl jq less make patch procps ripgrep sqlite3 unzip xz-utils"
RUN apt-get update -qq \
 && DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends \
        bubblewrap ca-certificates git python3-venv ${TOOLS} \
 && rm -rf /var/lib/apt/lists/*

COPY . /opt/source
RUN python3 -m venv /opt/agentfense \
 && /opt/agentfense/bin/pip install --quiet --no-cache-dir /opt/source \
 && install /opt/source/deploy/container-entrypoint /opt/agentfense/bin/ \
 && rm -rf /opt/source

ENV PATH=/opt/agentfense/bin:$PATH
VOLUME /var/lib/agentfense
HEALTHCHECK --interval=5s --start-period=30s CMD ["agentfense", "codebase", "ls"]
ENTRYPOINT ["container-entrypoint"]
