# A PostgreSQL to try sqlml on, reachable from this machine only, and its nightly retraining.
services:
  postgres:
    image: postgres:17
    environment:
      POSTGRES_DB: shop
      POSTGRES_PASSWORD: sqlml
    ports:
      - "127.0.0.1:${SQLML_PORT:-5432}:5432"
    shm_size: 1gb  # parallel joins need more than Docker's 64 MB
    configs:
      - source: role
        target: /docker-entrypoint-initdb.d/role.sql
    volumes:
      - data:/var/lib/postgresql/data
    healthcheck:
      test: ["CMD", "pg_isready", "--host=127.0.0.1", "--dbname=shop"]
      interval: 2s
      retries: 30

  nightly:
    image: postgres:17
    depends_on:
      postgres:
        condition: service_healthy
    environment:
      PGHOST: postgres
      PGDATABASE: shop
      PGUSER: analyst
      PGPASSWORD: sqlml
      RETRAIN_AT: "03:00"  # UTC
    init: true
    restart: unless-stopped
    command:
      - sh
      - -c
      - |
        while sleep $$(( ($$(date -d "$$RETRAIN_AT" +%s) - $$(date +%s) + 86399) % 86400 + 1 )); do
          # A CALL for each model, so that each has the whole of any statement_timeout.
          psql --no-psqlrc <<'SQL'
        SELECT format('CALL sqlml.retrain(%L)', model)
        FROM sqlml.status WHERE scheduled ORDER BY fresh_at NULLS FIRST \gexec
        SQL
        done

configs:
  role:
    content: |
      CREATE ROLE analyst LOGIN PASSWORD 'sqlml';
      GRANT CREATE ON DATABASE shop TO analyst;
      GRANT CREATE ON SCHEMA public TO analyst;

volumes:
  data:
