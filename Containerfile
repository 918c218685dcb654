# docs/guides/install.md says how to build and push this image.
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
COPY . /source
RUN python -m pip wheel --no-cache-dir --no-deps --wheel-dir /wheel /source \
 && python -m venv --without-pip /opt/gangline \
 && python -m pip --python /opt/gangline/bin/python install --no-cache-dir --only-binary :all: "$(echo /wheel/*.whl)[postgres]"

FROM ${BASE}
COPY --from=build /opt/gangline /opt/gangline
# One thread for numpy's linear algebra, which would otherwise start one for each of the node's cores.
ENV PATH=/opt/gangline/bin:$PATH HOME=/nonexistent OPENBLAS_NUM_THREADS=1
# A number, so that the kubelet can check runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["gangline"]
CMD ["--help"]
