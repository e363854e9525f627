# Airflow on PostgreSQL, HDFS, a Spark cluster and the demo pipeline: `docker compose up --build`.
#
# The services share one network namespace and run the native stack's own commands on its loopback interface.
# HDFS and Spark have no authentication, so only Airflow's port is published.

x-hourscore: &hourscore
  build: { context: ., target: hourscore }
  init: true
  network_mode: service:network
  volumes: [data:/data]
  stop_grace_period: 1m

x-environment: &environment
  HADOOP_CONF_DIR: /data/hdfs/hadoop/conf
  SPARK_LOCAL_IP: 127.0.0.1

x-airflow-environment: &airflow-environment
  <<: *environment
  AIRFLOW__DATABASE__SQL_ALCHEMY_CONN_CMD: >-
    sh -c 'printf %s postgresql+psycopg://airflow:$$(cat /data/postgres-password)@127.0.0.1:${POSTGRES_PORT:-5432}/airflow'
  AIRFLOW__API__PORT: ${AIRFLOW_PORT:-8080}

x-healthcheck: &healthcheck
  interval: 5s
  start_period: 5m

services:
  # Holds the shared namespace, and makes the database's password on the first start.
  network:
    build: { context: ., target: hourscore }
    init: true
    volumes: [data:/data]
    ports: ["127.0.0.1:${AIRFLOW_PORT:-8080}:${AIRFLOW_PORT:-8080}"]
    command:
      - sh
      - -c
      - test -s /data/postgres-password || python -c 'import secrets; print(secrets.token_hex())' > /data/postgres-password; exec sleep infinity
    healthcheck: { <<: *healthcheck, test: [CMD, test, -s, /data/postgres-password] }

  postgres:
    image: postgres:15.8-bookworm
    network_mode: service:network
    volumes: [data:/data:ro, postgres:/var/lib/postgresql/data]
    environment:
      POSTGRES_USER: airflow
      POSTGRES_PASSWORD_FILE: /data/postgres-password
      POSTGRES_INITDB_ARGS: --auth-host=scram-sha-256
    command: [postgres, -h, 127.0.0.1, -p, "${POSTGRES_PORT:-5432}"]
    healthcheck: { <<: *healthcheck, test: [CMD, pg_isready, -h, 127.0.0.1, -p, "${POSTGRES_PORT:-5432}"] }
    depends_on:
      network: { condition: service_healthy }

  hdfs:
    <<: *hourscore
    environment:
      XDG_CACHE_HOME: /data/cache
    command: [hourscore, up, /data/hdfs, --hdfs, --no-airflow]
    healthcheck: { <<: *healthcheck, test: [CMD, test, -s, /data/hdfs/endpoints.json] }
    depends_on:
      network: { condition: service_healthy }

  spark-master:
    <<: *hourscore
    environment: *environment
    command:
      [spark-class, org.apache.spark.deploy.master.Master, --host, 127.0.0.1, --port, "${SPARK_PORT:-7077}",
       --webui-port, "0", --properties-file, /app/examples/spark-standalone.conf]
    healthcheck: { <<: *healthcheck, test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/${SPARK_PORT:-7077}"] }
    depends_on:
      hdfs: { condition: service_healthy }

  spark-worker:
    <<: *hourscore
    environment: *environment
    command:
      [spark-class, org.apache.spark.deploy.worker.Worker, --host, 127.0.0.1, --port, "${SPARK_WORKER_PORT:-7078}",
       --webui-port, "0", --work-dir, /data/spark, --properties-file, /app/examples/spark-standalone.conf,
       "spark://127.0.0.1:${SPARK_PORT:-7077}"]
    healthcheck: { <<: *healthcheck, test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/${SPARK_WORKER_PORT:-7078}"] }
    depends_on:
      spark-master: { condition: service_healthy }

  # Trains the model, writes the pipeline file and scores two hours, on the first start.
  demo:
    <<: *hourscore
    environment: *airflow-environment
    command:
      - sh
      - -c
      - >-
        test -e /data/airflow/pipelines/risk.toml || hourscore demo /data/airflow --rows ${DEMO_ROWS:-300000}
        --hdfs-from /data/hdfs --master spark://127.0.0.1:${SPARK_PORT:-7077}
    depends_on:
      postgres: { condition: service_healthy }
      spark-worker: { condition: service_healthy }

  airflow:
    <<: *hourscore
    environment:
      <<: *airflow-environment
      # Inside the container. Docker forwards the published port to this interface, not to loopback.
      AIRFLOW__API__HOST: ${AIRFLOW_BIND:-0.0.0.0}
    command: [hourscore, up, /data/airflow]
    healthcheck: { <<: *healthcheck, test: [CMD, test, -s, /data/airflow/endpoints.json] }
    depends_on:
      demo: { condition: service_completed_successfully }

  # `docker compose run --build tests`
  tests:
    build: { context: ., target: tests }
    init: true
    profiles: [tests]
    command: [make, test]

volumes:
  data:
  postgres:
