-- A plain INSERT leaves out the state. dbqueue's own inserts give it, and skip this trigger.
CREATE FUNCTION dbqueue.complete_plain_insert() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF json_typeof(NEW.args) <> 'object' OR json_typeof(NEW.meta) <> 'object' THEN
        RAISE check_violation USING MESSAGE = 'a job''s args and meta must be JSON objects';
    ELSIF length(NEW.name) NOT BETWEEN 1 AND 255 OR length(NEW.queue) NOT BETWEEN 1 AND 255 THEN
        RAISE check_violation USING MESSAGE = 'a job''s name and queue must be 1 to 255 characters';
    END IF;
    NEW.state := CASE WHEN NEW.run_at > clock_timestamp() THEN 'scheduled' ELSE 'ready' END;
    RETURN NEW;
END $$;

CREATE TRIGGER complete_plain_insert BEFORE INSERT ON dbqueue.jobs
FOR EACH ROW WHEN (NEW.state IS NULL) EXECUTE FUNCTION dbqueue.complete_plain_insert();

-- NOTIFY holds a global lock through the commit's flush. So of the transactions that commit
-- together only one notifies, and woken workers look again shortly for the silent ones.
CREATE FUNCTION dbqueue.wake_workers() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    topic text;
BEGIN
    IF NEW.state = 'ready' THEN
        topic := CASE WHEN NEW.is_async THEN 'async:' ELSE 'ready:' END || NEW.queue;
    ELSIF NEW.state = 'blocked' THEN
        topic := 'dependencies:';
    ELSIF NEW.run_at < clock_timestamp() + interval '2 seconds' THEN
        topic := 'scheduled:';
    ELSE
        RETURN NULL;
    END IF;
    IF pg_try_advisory_xact_lock(TG_RELID::integer, ascii(NEW.state)) THEN
        topic := pg_notify('dbqueue.jobs', topic);  -- an assignment is cheaper than PERFORM
    END IF;
    RETURN NULL;
END $$;

-- Deferred, so that a transaction that stays open or rolls back never wins that election.
CREATE CONSTRAINT TRIGGER wake_workers AFTER INSERT ON dbqueue.jobs DEFERRABLE INITIALLY DEFERRED
FOR EACH ROW WHEN (NEW.notify) EXECUTE FUNCTION dbqueue.wake_workers();

-- A job as JSON. `args` and `meta` are JSON inside a string, so that Postgres never decodes them.
CREATE TYPE dbqueue.new_job AS (
    name text, args text, queue text, priority integer, run_at timestamptz, wait double precision,
    is_async boolean, meta text, tags text[], about text[], unique_key text, concurrency_key text,
    rate_key text, batch_id bigint, blocked_by text, notify boolean,
    replace boolean, max_wait double precision
);

CREATE FUNCTION dbqueue.due_at(job dbqueue.new_job, now timestamptz) RETURNS timestamptz
LANGUAGE sql STABLE AS $$
    SELECT coalesce(job.run_at, now + make_interval(secs => coalesce(job.wait, 0)))
$$;

CREATE FUNCTION dbqueue.waiting_state(run_at timestamptz) RETURNS text LANGUAGE sql AS $$
    SELECT CASE WHEN run_at > clock_timestamp() THEN 'scheduled' ELSE 'ready' END
$$;

-- The ids come back in the order of the jobs. A job whose unique key is taken is left out.
CREATE FUNCTION dbqueue.insert_jobs(p_jobs dbqueue.new_job[]) RETURNS SETOF bigint
LANGUAGE plpgsql AS $$
DECLARE
    now timestamptz := clock_timestamp();
BEGIN
    RETURN QUERY
    INSERT INTO dbqueue.jobs (
        name, args, queue, priority, run_at, state, is_async, meta, tags, about, unique_key,
        concurrency_key, rate_key, batch_id, blocked_by, notify)
    SELECT name, args::json, queue, coalesce(priority, 0), dbqueue.due_at(job, now),
           CASE WHEN blocked_by IS NULL THEN dbqueue.waiting_state(dbqueue.due_at(job, now))
                ELSE 'blocked' END,
           coalesce(is_async, false), meta::json, tags, about, unique_key, concurrency_key,
           rate_key, batch_id, blocked_by, coalesce(notify, true)
    FROM unnest(p_jobs) AS job
    ON CONFLICT (unique_key) WHERE unique_key IS NOT NULL DO NOTHING
    RETURNING id;
END $$;
