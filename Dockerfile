# One image for any role. EXTRAS are those of docs/reference/deploying.md, and examples/docker uses it.
FROM python:3.12-slim-bookworm AS build
ARG EXTRAS=cpu,video,api
WORKDIR /src
COPY . .
RUN python -m venv /opt/fedprompt \
    && /opt/fedprompt/bin/pip install --no-cache-dir --disable-pip-version-check ".[${EXTRAS}]"

FROM python:3.12-slim-bookworm
COPY --from=build /opt/fedprompt /opt/fedprompt
# A new volume takes the owner of the folder that it is mounted on.
RUN install -d -m 700 -o 10001 /state /credentials
ENV PATH=/opt/fedprompt/bin:$PATH
ENV FEDPROMPT_CACHE=/state/cache HOME=/state USER=fedprompt
# Docker restarts a container that exits, and not one that is unhealthy.
ENV FEDPROMPT_EXIT_WHEN_HUNG=1
USER 10001
WORKDIR /state
CMD ["fedprompt", "--help"]
