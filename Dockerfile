# The API, the gateway and the worker: `docker run IMAGE server api`.
# A worker with a model needs llama.cpp: build with --build-arg EXTRAS=server,s3,llama. A trainer needs server,s3,train.
# BASE is Debian or Ubuntu, with Python 3.11 or newer as python3, with its headers and venv.
ARG BASE=docker.io/library/python:3.11-slim-bookworm

FROM ${BASE} AS compilers
RUN apt-get update && apt-get install --yes --no-install-recommends g++ make

FROM compilers AS build
ARG EXTRAS
# The final image has no OpenMP, and may run on another processor than the one that built it.
ENV CMAKE_ARGS="-DGGML_OPENMP=OFF -DGGML_NATIVE=OFF"
WORKDIR /src
COPY . .
RUN python3 -m venv /opt/maskwire
RUN /opt/maskwire/bin/pip wheel --no-cache-dir --no-deps --wheel-dir dist .
RUN /opt/maskwire/bin/pip install --no-cache-dir --constraint constraints.txt "$(echo dist/maskwire-*.whl)[${EXTRAS:-server,s3}]"

FROM ${BASE}
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /tmp --shell /usr/sbin/nologin maskwire
# A new named volume takes its owner from the folder that it is mounted on.
RUN install -d -o 10001 -g 10001 -m 700 /var/lib/maskwire/root /var/lib/maskwire/gateway /var/lib/maskwire/broker /var/lib/maskwire/trainer /var/lib/maskwire/models
COPY --from=build /opt/maskwire /opt/maskwire
ENV PATH=/opt/maskwire/bin:$PATH
ENV MASKWIRE_HOST=0.0.0.0
ENV MASKWIRE_MONITOR_PORT=9470
USER 10001:10001
EXPOSE 8470 9470
ENTRYPOINT ["maskwire"]
CMD ["--help"]
