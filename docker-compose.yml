# A Postgres for development:
#   docker compose up --detach --wait
#   export DATABASE_URL=postgresql://app:app@127.0.0.1:5432/app
services:
  postgres:
    image: postgres:18
    environment:
      POSTGRES_USER: app
      POSTGRES_PASSWORD: app
      POSTGRES_DB: app
    ports:
      - "127.0.0.1:${POSTGRES_PORT:-5432}:5432"
    volumes:
      - postgres:/var/lib/postgresql
    healthcheck:
      # Over TCP: the server that the image runs while it sets up listens only on a socket.
      test: ["CMD", "pg_isready", "--host=127.0.0.1", "--username=app", "--dbname=app"]
      interval: 2s
      timeout: 3s
      retries: 30

volumes:
  postgres:
