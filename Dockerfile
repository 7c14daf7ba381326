# Not Alpine: the bundled Postgres programs have no musl build.
FROM python:3.13-slim-trixie

ENV PYTHONUNBUFFERED=1 PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore

# The Graphviz in pygraphviz's wheel links to these. Without them, every graph is drawn as plain rows.
RUN apt-get update \
    && apt-get install -y --no-install-recommends libexpat1 libglib2.0-0t64 libx11-6 libxext6 libxrender1 \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /src
COPY pyproject.toml README.md ./
COPY alembic/ alembic/
COPY app/ app/
RUN pip install . && python -c "import pygraphviz"

# Without LONGPOLE_DATABASE_URL, the embedded Postgres keeps its data in /data/longpole: mount /data.
RUN useradd --uid 10001 --create-home --home-dir /data longpole
ENV XDG_DATA_HOME=/data
WORKDIR /data
USER 10001

EXPOSE 8000
# http.client, because urllib would send the check through $HTTP_PROXY.
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "import http.client as h, os; c = h.HTTPConnection('127.0.0.1', int(os.getenv('LONGPOLE_PORT', 8000))); c.request('GET', '/health'); raise SystemExit(c.getresponse().status != 200)"]
CMD ["longpole", "serve", "--host", "0.0.0.0"]
