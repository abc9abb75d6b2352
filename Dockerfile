FROM python:3.14-slim AS build
RUN pip install --no-cache-dir uv
WORKDIR /src
COPY . .
RUN UV_PROJECT_ENVIRONMENT=/opt/stepfleet uv sync --locked --no-dev --no-editable --compile-bytecode \
    --extra otlp

FROM build AS build-browser
RUN UV_PROJECT_ENVIRONMENT=/opt/stepfleet uv sync --locked --no-dev --no-editable --compile-bytecode \
    --extra otlp --extra browser

FROM python:3.14-slim AS stepfleet
RUN useradd --uid 10001 --create-home stepfleet
COPY --from=build /opt/stepfleet /opt/stepfleet
ENV PATH=/opt/stepfleet/bin:$PATH PYTHONUNBUFFERED=1
# A starter project, until yours is mounted or copied over it.
WORKDIR /project
RUN stepfleet init
USER 10001
CMD ["stepfleet", "--help"]

FROM stepfleet AS sandbox
USER root
RUN apt-get update && apt-get install -y --no-install-recommends bubblewrap \
    && rm -rf /var/lib/apt/lists && install -d -o 10001 -m 700 /workspaces
USER 10001

FROM stepfleet AS browser
USER root
RUN apt-get update && apt-get install -y --no-install-recommends chromium fonts-liberation \
    && rm -rf /var/lib/apt/lists
COPY --from=build-browser /opt/stepfleet /opt/stepfleet
USER 10001

# The last stage is what a plain build gives.
FROM stepfleet
