# Debian 13, because the Python of Debian 12 is too old for wcmatch.
ARG BASE=debian:trixie-slim

# Byte-code is compiled here and never checked against its source: a container can't write it, and must start fast.
FROM ${BASE} AS python
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends ca-certificates python3 \
    && apt-get clean && rm -rf /var/lib/apt/lists/* \
    && python3 -m compileall -q -f --invalidation-mode unchecked-hash /usr/lib/python3.*
ENV PATH=/opt/onset/bin:$PATH PYTHONUNBUFFERED=1

FROM python AS builder
RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends python3-venv
COPY requirements/build.txt /tmp/
RUN python3 -m venv /opt/onset && pip install --no-cache-dir --no-deps -r /tmp/build.txt

# pip is borrowed from the builder, so that the image doesn't carry it.
FROM python AS dependencies
COPY requirements/runtime.txt /opt/onset/requirements.txt
RUN --mount=type=bind,from=builder,source=/usr/share/python-wheels,target=/mnt \
    python3 -m venv --without-pip /opt/onset \
    && /opt/onset/bin/python "$(echo /mnt/pip-*.whl)/pip" install --no-cache-dir --no-compile --no-deps \
        --only-binary :all: -r /opt/onset/requirements.txt \
    && /opt/onset/bin/python -m compileall -q -j 0 --invalidation-mode unchecked-hash /opt/onset/lib
USER 65532:65532
ENTRYPOINT ["onset"]

FROM builder AS package
COPY . /src
RUN cd /src && hatchling build -t wheel \
    && python -m installer --no-compile-bytecode --destdir /out dist/*.whl \
    && python -m compileall -q -s /out -p / --invalidation-mode unchecked-hash /out/opt/onset/lib

FROM dependencies
COPY --from=package /out/opt/onset /opt/onset
