FROM python:3.11-slim AS build

# It chooses the build of torch.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ENV PIP_NO_CACHE_DIR=1 PIP_CONSTRAINT=/source/constraints.txt PATH=/opt/multifr/bin:$PATH
WORKDIR /source
RUN python -m venv /opt/multifr
COPY constraints.txt ./
RUN pip install --no-deps --index-url "$TORCH_INDEX" torch
COPY . .
RUN pip install .

FROM python:3.11-slim

# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 10001 --create-home multifr \
    && install -d -o multifr -g multifr /data /secrets/multifr /secrets/postgres /secrets/redis
COPY --from=build /opt/multifr /opt/multifr
COPY --chown=10001 deploy/make-secrets.sh /opt/make-secrets.sh
ENV PATH=/opt/multifr/bin:$PATH MULTIFR_HOME=/data
USER 10001
WORKDIR /data
# Into the user's ~/.cache. On another kind of CPU, the first start compiles the kernels again.
RUN python -W ignore -m multifr.trainer.precompile
EXPOSE 8000
CMD ["multifr", "serve", "--host", "0.0.0.0"]
