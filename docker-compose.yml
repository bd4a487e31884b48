# docker compose up -d
# docker compose exec api cat /secrets/multifr/MULTIFR_API_KEY     the admin key
# docker compose --profile gpu up -d --scale worker=0              trains on a GPU instead
name: multifr

x-multifr: &multifr
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 40s
  environment:
    MULTIFR_HOME: /data
    MULTIFR_SECRETS_DIR: /secrets/multifr
    MULTIFR_TRAIN_SCHEDULE: ${MULTIFR_TRAIN_SCHEDULE:-}
    MULTIFR_REPORT_SCHEDULE: ${MULTIFR_REPORT_SCHEDULE:-}
    MULTIFR_WEBHOOK_URL: ${MULTIFR_WEBHOOK_URL:-}
    MULTIFR_WEBHOOK_SECRET: ${MULTIFR_WEBHOOK_SECRET:-}
  volumes:
    - data:/data
    - multifr-secrets:/secrets/multifr:ro
  depends_on:
    postgres: { condition: service_healthy }
    redis: { condition: service_healthy }

x-checks: &checks
  interval: 5s
  timeout: 5s
  retries: 6
  start_period: 60s

x-worker: &worker
  <<: *multifr
  command: [multifr, worker, --heartbeat, /tmp/alive]
  healthcheck:
    <<: *checks
    test: [CMD-SHELL, find /tmp/alive -mmin -1 | grep -q .]

services:
  secrets:
    build: .
    command: [sh, /opt/make-secrets.sh, /secrets, "postgres:5432", "redis:6379"]
    network_mode: none
    volumes:
      - multifr-secrets:/secrets/multifr
      - postgres-secrets:/secrets/postgres
      - redis-secrets:/secrets/redis

  postgres:
    image: postgres:17
    restart: unless-stopped
    shm_size: 256mb
    environment:
      POSTGRES_USER: multifr
      POSTGRES_DB: multifr
      POSTGRES_PASSWORD_FILE: /secrets/postgres/password
    volumes:
      - postgres:/var/lib/postgresql/data
      - postgres-secrets:/secrets/postgres:ro
    depends_on:
      secrets: { condition: service_completed_successfully }
    healthcheck:
      <<: *checks
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, multifr]

  # It holds only the last two minutes of the ledger, so it saves nothing.
  redis:
    image: redis:7
    restart: unless-stopped
    command: [redis-server, /secrets/redis/redis.conf, --port, "6379", --save, ""]
    volumes:
      - redis-secrets:/secrets/redis:ro
    depends_on:
      secrets: { condition: service_completed_successfully }
    healthcheck:
      <<: *checks
      test: [CMD-SHELL, "REDISCLI_AUTH=$$(cat /secrets/redis/password) redis-cli -p 6379 ping | grep -q PONG"]

  # The API and the worker each migrate the database when they start, taking turns.
  api:
    <<: *multifr
    command: [multifr, serve, --host, 0.0.0.0, --port, "8000", --workers, "${API_WORKERS:-1}", --no-trainer]
    ports:
      - 127.0.0.1:${API_PORT:-8000}:8000
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8000/readyz')"]

  worker: *worker

  worker-gpu:
    <<: *worker
    profiles: [gpu]
    build:
      context: .
      args:
        # PyPI's torch needs a driver for CUDA 13. For CUDA 12, set TORCH_INDEX=https://download.pytorch.org/whl/cu126
        TORCH_INDEX: ${TORCH_INDEX:-https://pypi.org/simple}
    command: [multifr, worker, --heartbeat, /tmp/alive, --gpus, "${GPUS:-1}"]
    shm_size: 1gb
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: all, capabilities: [gpu] }

volumes:
  data:
  postgres:
  multifr-secrets:
  postgres-secrets:
  redis-secrets:
