# Set LONGPOLE_TOKEN and POSTGRES_PASSWORD, in the environment or in .env, then: docker compose up
services:
  longpole:
    build: .
    restart: unless-stopped
    ports:
      - "127.0.0.1:8000:8000"
    environment:
      LONGPOLE_TOKEN: "${LONGPOLE_TOKEN:?set it to a secret, such as the output of openssl rand -hex 32}"
      LONGPOLE_DATABASE_URL: postgresql://postgres@postgres/longpole
      # Kept out of the URL, where special characters would need escaping.
      PGPASSWORD: "${POSTGRES_PASSWORD:?set it to a secret, such as the output of openssl rand -hex 32}"
    depends_on:
      postgres:
        condition: service_healthy

  postgres:
    image: postgres:18
    restart: unless-stopped
    # Docker's 64 MB is too little for parallel queries and vacuums.
    shm_size: 256mb
    # Every transition leaves a dead row behind, and compiling takes longer than any of our statements.
    command: postgres -c autovacuum_naptime=5s -c autovacuum_vacuum_scale_factor=0.02 -c jit=off
    environment:
      POSTGRES_DB: longpole
      POSTGRES_PASSWORD: "${POSTGRES_PASSWORD:?set it to a secret, such as the output of openssl rand -hex 32}"
    volumes:
      # From 18 on, the image wants this folder, not its data/ subfolder.
      - postgres:/var/lib/postgresql
    healthcheck:
      # Over TCP, since the image's temporary first server answers on the socket.
      test: ["CMD", "pg_isready", "--host=127.0.0.1", "--username=postgres"]
      interval: 2s
      retries: 30

volumes:
  postgres:
