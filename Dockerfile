FROM python:3.14.8-slim-trixie AS hourscore
RUN apt-get update \
    && apt-get install -y --no-install-recommends openjdk-25-jre-headless procps \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home hourscore \
    && install -d -o hourscore /data /app
WORKDIR /app
COPY --chown=hourscore . .
RUN pip install --no-cache-dir --constraint constraints.txt '.[demo,postgres]'
USER hourscore

FROM hourscore AS tests
USER root
RUN apt-get update \
    && apt-get install -y --no-install-recommends chromium docker-compose make postgresql \
    && rm -rf /var/lib/apt/lists/*
USER hourscore
RUN make install
