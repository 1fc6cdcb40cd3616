# From the repository's root: docker build -f deploy/Dockerfile -t stockroom .
# The base may be any image whose python3 is 3.11 or later and can make a venv.
ARG BASE_IMAGE=docker.io/library/python:3.13-slim

FROM ${BASE_IMAGE} AS build
RUN python3 -m venv /opt/uv && /opt/uv/bin/pip install --no-cache-dir uv==0.13.15
ENV UV_PROJECT_ENVIRONMENT=/opt/stockroom \
    UV_PYTHON_DOWNLOADS=never \
    UV_COMPILE_BYTECODE=1 \
    UV_NO_CACHE=1
WORKDIR /src
# The dependencies come first, so that a change of code reuses their layer.
COPY pyproject.toml uv.lock ./
RUN /opt/uv/bin/uv sync --locked --no-dev --extra redis --no-install-project
COPY README.md hatch_build.py ./
COPY service service
RUN /opt/uv/bin/uv sync --locked --no-dev --extra redis --no-editable

FROM ${BASE_IMAGE}
COPY --from=build /opt/stockroom /opt/stockroom
ENV PATH=/opt/stockroom/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    LASTCALL_HOST=0.0.0.0 \
    LASTCALL_PORT=8000 \
    LASTCALL_ADMIN_PORT=9000
# A number, because Kubernetes cannot tell from a name that the user is not root.
USER 10001:10001
EXPOSE 8000 9000
# In brackets, so that lastcall is PID 1. A shell in its place would not pass SIGTERM on.
ENTRYPOINT ["lastcall"]
CMD ["serve", "stockroom:app"]
