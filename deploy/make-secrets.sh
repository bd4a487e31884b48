#!/bin/sh
# Usage: make-secrets.sh FOLDER POSTGRES_HOST:PORT REDIS_HOST:PORT
# Makes the stack's passwords and its admin key on the first start, and leaves them as they are after that.
set -eu
cd "$1"
mkdir -p multifr postgres redis

put() {
    cat >"$1.partial"
    mv "$1.partial" "$1"
}

for secret in multifr/MULTIFR_API_KEY postgres/password redis/password; do
    if [ ! -s "$secret" ]; then
        od -An -N32 -tx1 /dev/urandom | tr -d ' \n' | put "$secret"
    fi
done

echo "postgresql://multifr:$(cat postgres/password)@$2/multifr" | put multifr/MULTIFR_DATABASE_URL
echo "redis://:$(cat redis/password)@$3/0" | put multifr/MULTIFR_REDIS_URL
echo "requirepass $(cat redis/password)" | put redis/redis.conf
