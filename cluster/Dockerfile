# One image for the head, the workers and the job's submitter. It has never been built. From the root of the checkout:
#   docker build -f cluster/Dockerfile -t REGISTRY/raysgns:TAG .
FROM python:3.12-slim AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY configs configs
COPY raysgns raysgns
RUN pip wheel --no-deps -w /dist .

FROM python:3.12-slim
# KubeRay's health probes call wget.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*
ARG EXTRAS=s3,gcs
COPY --from=build /dist /dist
RUN pip install --no-cache-dir "ray[default]==2.61.0" "$(ls /dist/raysgns-*.whl)[$EXTRAS]"
COPY cluster/finish.sh /opt/finish.sh
RUN useradd --create-home --uid 1000 ray
USER 1000
WORKDIR /home/ray
