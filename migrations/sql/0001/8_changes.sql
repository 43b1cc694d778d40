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
    succeeded bigint[];
BEGIN
    DELETE FROM dbqueue.jobs WHERE id = ANY (p_ids);
    WITH job AS (DELETE FROM dbqueue.finished_jobs WHERE id = ANY (p_ids) RETURNING id, state)
    SELECT array_agg(id) INTO succeeded FROM job WHERE state = 'succeeded';
    PERFORM dbqueue.leave_receipts(succeeded), dbqueue.forget_jobs(p_ids),
            dbqueue.announce_ends(p_ids);
    RETURN cardinality(p_ids);
END $$;

CREATE FUNCTION dbqueue.retry_jobs(p_ids bigint[]) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    now timestamptz := clock_timestamp();
BEGIN
    -- A job from the history comes back as failed, and goes on like one. Its worker finds its keys.
    WITH job AS (DELETE FROM dbqueue.finished_jobs WHERE id = ANY (p_ids) RETURNING *)
    INSERT INTO dbqueue.jobs (
        id, enqueued_at, priority, queue, name, args, meta, tags, about, batch_id, errors, state, notify)
    SELECT id, enqueued_at, priority, queue, name, args, meta, tags, about, batch_id, errors,
           'failed', false
    FROM job;
    -- It is blocked until its parents have been looked at again.
    UPDATE dbqueue.dependencies SET met = false, check_at = 'epoch'
    WHERE job_id = ANY (ARRAY(SELECT id FROM dbqueue.jobs WHERE id = ANY (p_ids) AND attempts = 0
                                 AND failed_at IS NULL AND state || '' = 'failed'));
    UPDATE dbqueue.jobs AS job
    SET (state, blocked_by) = (
            SELECT CASE WHEN count(*) = 0 THEN 'ready' ELSE 'blocked' END, min('parents'::text)
            FROM dbqueue.dependencies WHERE job_id = job.id AND NOT met),
        run_at = now, attempts = CASE WHEN state = 'failed' THEN 0 ELSE attempts END,
        deaths = 0, failed_at = NULL, unknown_since = NULL
    WHERE id = ANY (p_ids);
    IF FOUND THEN
        PERFORM pg_notify('dbqueue.jobs', 'all:');
    END IF;
    RETURN cardinality(p_ids);
END $$;
