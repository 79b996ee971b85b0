# A site's SuperNode and runner. Build it from the repository's root:
#   docker build --file clients/Dockerfile --tag fedmeta-site .

FROM python:3.11-slim-bookworm AS install
# Optional: the address of a package index that has PyTorch's CPU build.
ARG PIP_EXTRA_INDEX_URL
# Optional: `pretrained`, for studies that tune a pretrained model.
ARG FEDMETA_EXTRAS
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE clients/install.sh ./
COPY fedmeta fedmeta
RUN sh install.sh /opt/fedmeta

FROM python:3.11-slim-bookworm
RUN apt-get update && apt-get install --yes --no-install-recommends curl && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 10001 fedmeta && install --directory --owner fedmeta --group fedmeta /fedmeta /public /secret /peers
COPY --from=install /opt/fedmeta /opt/fedmeta
ENV PATH=/opt/fedmeta/bin:$PATH
ENV HOME=/tmp USER=fedmeta PYTHONUNBUFFERED=1 FLWR_TELEMETRY_ENABLED=0 FLWR_DISABLE_UPDATE_CHECK=1
USER 10001
WORKDIR /fedmeta
