-- What users do to jobs. Each takes ids that the caller has locked, and returns how many changed.

CREATE FUNCTION dbqueue.cancel_jobs(p_ids bigint[]) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    waiting bigint[] := ARRAY(SELECT id FROM dbqueue.jobs WHERE id = ANY (p_ids) AND claim IS NULL);
BEGIN
    -- A running job keeps its row, and its place under a limit, until its code has stopped.
    UPDATE dbqueue.jobs SET cancelling = true, unique_key = NULL
    WHERE id = ANY (p_ids) AND claim IS NOT NULL;
    PERFORM dbqueue.retire_jobs(waiting, 'cancelled', NULL), dbqueue.announce_ends(waiting);
    RETURN cardinality(p_ids);
END $$;

CREATE FUNCTION dbqueue.delete_jobs(p_ids bigint[]) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    receipts bigint[];
BEGIN
    DELETE FROM dbqueue.jobs WHERE id = ANY (p_ids);
    WITH job AS (
        DELETE FROM dbqueue.finished_jobs WHERE id = ANY (p_ids)
        RETURNING id, state, result IS NOT NULL AS had_result
    )
    -- A negative id stands for a result that is gone.
    SELECT array_agg(id) FILTER (WHERE state = 'succeeded') || array_agg(-id) FILTER (WHERE had_result)
    INTO receipts FROM job;
    PERFORM dbqueue.leave_receipts(receipts), dbqueue.forget_jobs(p_ids),
            dbqueue.announce_ends(p_ids);
    RETURN cardinality(p_ids);
END $$;

-- Moves jobs from the history back among the waiting ones. A worker finds their limits' keys.
CREATE FUNCTION dbqueue.revive_jobs(p_ids bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    WITH job AS (
        DELETE FROM dbqueue.finished_jobs WHERE id = ANY (p_ids) RETURNING *
    ), reopened AS (
        -- A job that never started may have parents that never succeeded. It waits for them anew.
        UPDATE dbqueue.dependencies SET met = false, check_at = 'epoch'
        WHERE job_id = ANY (ARRAY(SELECT id FROM job WHERE started_at IS NULL))
    )
    INSERT INTO dbqueue.jobs (
        id, enqueued_at, started_at, priority, queue, name, args, meta, tags, about, batch_id,
        errors, error_type, notify, state, blocked_by)
    SELECT id, enqueued_at, started_at, priority, queue, name, args, meta, tags, about, batch_id,
           errors, errors -> -1 ->> 'type', false,
           CASE WHEN waits THEN 'blocked' ELSE 'ready' END, CASE WHEN waits THEN 'parents' END
    FROM (SELECT *, started_at IS NULL AND EXISTS (
              SELECT FROM dbqueue.dependencies WHERE job_id = job.id OFFSET 0) AS waits
          FROM job) AS job;
END $$;

-- Failed and finished jobs get all their attempts back. Scheduled ones only run earlier.
CREATE FUNCTION dbqueue.retry_jobs(p_ids bigint[]) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    now timestamptz := clock_timestamp();
BEGIN
    UPDATE dbqueue.jobs
    SET state = 'ready', run_at = now, deaths = 0, failed_at = NULL, unknown_since = NULL,
        attempts = CASE WHEN state = 'failed' THEN 0 ELSE attempts END
    WHERE id = ANY (p_ids);
    PERFORM dbqueue.revive_jobs(p_ids);
    IF cardinality(p_ids) > 0 THEN
        PERFORM pg_notify('dbqueue.jobs', 'all:');
    END IF;
    RETURN cardinality(p_ids);
END $$;
