# docker compose up        on an NVIDIA GPU
# docker compose up cpu    on the CPU
# Settings go in .env; see .env.example.

name: dcformer

x-service: &service
  ports:
    - host_ip: ${DCFORMER_PUBLISH:-127.0.0.1}
      published: ${DCFORMER_PORT:-8000}
      target: 8000
  environment:
    # The service refuses to start without keys unless this, the address above, is loopback.
    DCFORMER_PUBLISH: ${DCFORMER_PUBLISH:-127.0.0.1}
    DCFORMER_API_KEYS: ${DCFORMER_API_KEYS:-}
    DCFORMER_API_KEYS_FILE: ${DCFORMER_API_KEYS_FILE:-}
    DCFORMER_ALLOW_ORIGIN: ${DCFORMER_ALLOW_ORIGIN:-}
    DCFORMER_ALLOW_HOST: gpu,cpu,${DCFORMER_ALLOW_HOST:-}
    DCFORMER_MODEL: ${DCFORMER_MODEL:-}
    DCFORMER_PRECISION: ${DCFORMER_PRECISION:-}
    DCFORMER_WORKERS: ${DCFORMER_WORKERS:-}
    DCFORMER_MAX_REQUESTS: ${DCFORMER_MAX_REQUESTS:-}
    DCFORMER_UPLOAD_TIMEOUT: ${DCFORMER_UPLOAD_TIMEOUT:-}
    DCFORMER_REQUEST_TIMEOUT: ${DCFORMER_REQUEST_TIMEOUT:-}
    DCFORMER_ACCESS_LOG: ${DCFORMER_ACCESS_LOG:-}
    DCFORMER_LOG_FORMAT: ${DCFORMER_LOG_FORMAT:-}
  volumes:
    - cache:/cache
    # Folders, since a file that is mounted by itself stays the old one when it is replaced.
    - ./bundles:/bundles:ro
    - ./keys:/keys:ro
  cpus: ${DCFORMER_CPUS:-0}
  mem_limit: ${DCFORMER_MEMORY:-0}
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]

services:
  gpu:
    <<: *service
    build:
      context: .
      target: gpu
    deploy: &all-gpus
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]
    depends_on:
      gpu-check:
        condition: service_completed_successfully

  # With no GPU this fails once, where the service itself would be restarted without end.
  gpu-check:
    image: ${COMPOSE_PROJECT_NAME}-gpu
    pull_policy: never
    entrypoint: [python, /opt/check_gpu.py]
    deploy: *all-gpus
    network_mode: none
    cap_drop: [ALL]
    security_opt: [no-new-privileges:true]

  cpu:
    <<: *service
    profiles: [cpu]
    build:
      context: .
      target: cpu

volumes:
  cache:
