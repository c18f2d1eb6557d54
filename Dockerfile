# Two targets, `gpu` and `cpu`. docs/deploy.md says how to run them.

ARG BASE=python:3.14-slim-trixie@sha256:9aaa474097d094040649f2162a627c0049b408f52138d980916788d80f04802f
FROM ${BASE} AS base
# The default models are outside /cache, where an older volume would hide them.
ENV PATH=/opt/dcformer/bin:$PATH \
    DCFORMER_READONLY_CACHE=/opt/dcformer/cache


FROM base AS build
ENV DCFORMER_CACHE=/opt/dcformer/cache
RUN python -m venv /opt/dcformer
COPY . /src


# CUDA's libraries come as wheels, and the container toolkit brings the driver, so no CUDA base image is needed.
# Those of CUDA 12 run on every driver from 535 on.
FROM build AS build-gpu
ARG TENSORRT=yes
RUN pip install --no-cache-dir -c /src/constraints-cuda12.txt "/src[heic,cuda12]" \
    && if [ "$TENSORRT" = yes ]; then \
        pip install --no-cache-dir -c /src/constraints-cuda12.txt "/src[tensorrt-cu12]" \
        || echo "Going on without TensorRT: its libraries come from NVIDIA's own index." >&2; \
    fi \
    && python /src/containers/fill_cache.py --graphs


# OpenVINO is asked only for the CPU, so its parts for Intel's other devices go.
FROM build AS build-cpu
RUN pip install --no-cache-dir -c /src/constraints.txt "/src[heic]" \
    && openvino=$(echo /opt/dcformer/lib/python*/site-packages/openvino) \
    && rm -rf "$openvino"/include "$openvino"/libs/cache.json "$openvino"/libs/*_intel_[gn]pu_* \
    && python /src/containers/fill_cache.py


FROM base AS service
# Any user id may write to /cache.
RUN useradd --uid 10001 --user-group --home-dir /cache --no-create-home dcformer \
    && install -d -o dcformer -g dcformer -m 1777 /cache
COPY --chmod=644 containers/check_gpu.py /opt/
ENV DCFORMER_CACHE=/cache \
    DCFORMER_HOST=0.0.0.0 \
    HF_HOME=/cache/huggingface \
    PYTHONUNBUFFERED=1
# So that `bundles/NAME` and `keys/NAME` mean the same here as in the checkout.
WORKDIR /
VOLUME /cache
EXPOSE 8000
# Docker restarts a container that exits, never one that is only unhealthy, so the check ends one whose device broke.
HEALTHCHECK --interval=10s --timeout=10s --start-period=20m \
    CMD ["python", "-m", "dcformer.server.probe", "--stop", "1"]
ENTRYPOINT ["dcformer"]
CMD ["serve"]


FROM service AS gpu
# Triton compiles a launcher for its kernels at the first start. Debian keeps only the newest version of a package.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build-gpu /opt/dcformer /opt/dcformer
ENV DCFORMER_BACKEND=gpu \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001


FROM service AS cpu
COPY --from=build-cpu /opt/dcformer /opt/dcformer
ENV DCFORMER_BACKEND=cpu
USER 10001
