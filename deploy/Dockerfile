# One image for the scheduler, the workers and the client. Build it in the repository's root:
#     docker build --file deploy/Dockerfile --tag hpdask .
# BASE is any Debian or Ubuntu image whose python3 is 3.14 or newer and has venv.
ARG BASE=python:3.14-slim-trixie
FROM ${BASE}

# The GPU overlays need EXTRAS=s3,torch.
ARG EXTRAS=s3

COPY . /src
RUN python3 -m venv /opt/hpdask \
    && /opt/hpdask/bin/pip install --quiet --no-cache-dir "/src[${EXTRAS}]" \
    && useradd --uid 1000 --user-group --no-create-home --home-dir /tmp hpdask \
    && install --directory --owner 1000 --group 1000 /cache /data

# The image contains no compiled kernels: they are compiled for the CPU that runs them, and cached in /cache.
ENV PATH=/opt/hpdask/bin:$PATH HPDASK_CACHE=/cache PYTHONUNBUFFERED=1
# A numeric user ID, since Kubernetes cannot verify runAsNonRoot for a user name.
USER 1000:1000
WORKDIR /data
CMD ["hpdask", "--help"]
