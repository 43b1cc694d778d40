-- Whether a child or a waiter may care about the end of these jobs. False positives are harmless.
CREATE FUNCTION dbqueue.is_watched(p_first bigint, p_last bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RETURN EXISTS (SELECT FROM dbqueue.dependencies WHERE parent_id BETWEEN p_first AND p_last)
        OR EXISTS (SELECT FROM dbqueue.waiters WHERE job_id BETWEEN p_first AND p_last);
END $$;

-- Deletes what stands beside jobs that have left both tables.
CREATE FUNCTION dbqueue.forget_jobs(p_ids bigint[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    first bigint;
    last bigint;
BEGIN
    -- One range probe a table, rather than one probe an id, while these features are not in use.
    SELECT min(id), max(id) INTO first, last FROM unnest(p_ids) AS id;
    IF EXISTS (SELECT FROM dbqueue.progress WHERE job_id BETWEEN first AND last) THEN
        DELETE FROM dbqueue.progress WHERE job_id = ANY (p_ids);
    END IF;
    IF EXISTS (SELECT FROM dbqueue.checkpoints WHERE job_id BETWEEN first AND last) THEN
        DELETE FROM dbqueue.checkpoints WHERE job_id = ANY (p_ids);
    END IF;
    IF EXISTS (SELECT FROM dbqueue.dependencies WHERE job_id BETWEEN first AND last) THEN
        DELETE FROM dbqueue.dependencies WHERE job_id = ANY (p_ids);
    END IF;
END $$;

CREATE FUNCTION dbqueue.leave_receipts(p_ids bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    -- Consecutive ids share "id less its rank", so each run becomes one range.
    INSERT INTO dbqueue.receipts (block, ids)
    SELECT block, range_agg(run) FROM (
        SELECT id >> 12, int8range(min(id), max(id) + 1)
        FROM unnest(ARRAY(SELECT id FROM unnest(p_ids) AS id ORDER BY id))
             WITH ORDINALITY AS sorted (id, rank)
        GROUP BY id >> 12, id - rank
    ) AS runs (block, run) GROUP BY block;
END $$;

-- The state of any job that ever committed. Null if it is uncommitted, deleted, or was dropped
-- and then pruned.
CREATE FUNCTION dbqueue.state_of(p_id bigint) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce(
        (SELECT state FROM dbqueue.jobs WHERE id = p_id),
        (SELECT state FROM dbqueue.finished_jobs WHERE id = p_id),
        (SELECT 'succeeded' FROM dbqueue.receipts
         WHERE merged = ANY ('{f,t}') AND block = p_id >> 12 AND ids @> p_id LIMIT 1));
END $$;

-- Records successes of one claim. Returns the ids that it left: those locked, cancelled or lost.
-- p_results maps ids to return values. Without history, only jobs that have one get a row.
CREATE FUNCTION dbqueue.finish_if_owned(
    p_claim bigint, p_ids bigint[], p_results jsonb, p_history boolean,
    OUT missed bigint[], OUT watched boolean
) LANGUAGE plpgsql AS $$
DECLARE
    now timestamptz := clock_timestamp();
    done bigint[];
    unrecorded bigint[];
    first bigint;
    last bigint;
BEGIN
    WITH job AS (
        DELETE FROM dbqueue.jobs WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM dbqueue.jobs
            WHERE id = ANY (p_ids) AND claim = p_claim AND NOT cancelling FOR UPDATE SKIP LOCKED))
        RETURNING id, run_at, enqueued_at, started_at, worker_id, priority, attempts, queue, name,
                  args, meta, tags, about, batch_id, errors,
                  CASE WHEN p_results IS NOT NULL THEN (p_results ->> id::text)::json END AS result
    ), recorded AS (
        INSERT INTO dbqueue.finished_jobs (
            id, run_at, enqueued_at, started_at, worker_id, priority, attempts, queue, name,
            args, meta, tags, about, batch_id, errors, result, state, finished_at)
        SELECT *, 'succeeded', now FROM job WHERE p_history OR result IS NOT NULL
    )
    SELECT array_agg(id), array_agg(id) FILTER (WHERE NOT p_history AND result IS NULL),
           min(id), max(id)
    INTO done, unrecorded, first, last FROM job;

    IF unrecorded IS NOT NULL THEN
        PERFORM dbqueue.leave_receipts(unrecorded), dbqueue.forget_jobs(unrecorded);
    END IF;
    IF cardinality(done) IS DISTINCT FROM cardinality(p_ids) THEN
        missed := ARRAY(SELECT unnest(p_ids) EXCEPT SELECT unnest(done));
    END IF;
    watched := dbqueue.is_watched(first, last);
END $$;

-- The newest 25 errors are kept.
CREATE FUNCTION dbqueue.with_error(errors jsonb, error jsonb) RETURNS jsonb LANGUAGE sql AS $$
    SELECT CASE WHEN error IS NULL THEN errors ELSE
        coalesce(CASE WHEN jsonb_array_length(errors) >= 25 THEN errors - 0 ELSE errors END, '[]')
        || (error || jsonb_build_object('at', clock_timestamp())) END
$$;

-- Moves jobs that the caller has locked into the history.
CREATE FUNCTION dbqueue.retire_jobs(p_ids bigint[], p_state text, p_error jsonb) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    WITH job AS (DELETE FROM dbqueue.jobs WHERE id = ANY (p_ids) RETURNING *)
    INSERT INTO dbqueue.finished_jobs (
        id, run_at, enqueued_at, started_at, worker_id, priority, attempts, queue, name,
        args, meta, tags, about, batch_id, errors, state, finished_at)
    SELECT id, run_at, enqueued_at, started_at, worker_id, priority, attempts, queue, name,
           args, meta, tags, about, batch_id, dbqueue.with_error(errors, p_error), p_state,
           clock_timestamp()
    FROM job;
END $$;

CREATE TYPE dbqueue.outcome AS (
    id bigint, claim bigint, kind text, wait double precision, error jsonb, is_async boolean,
    deaths smallint
);

-- Records every end of a run but success. For each it returns the job's new state, or 'locked'
-- (try again), 'lost' (the claim is void), or 'running' (a success: give it to finish_if_owned).
CREATE FUNCTION dbqueue.save_if_owned(p_outcomes dbqueue.outcome[])
RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
    outcome dbqueue.outcome;
    cancelled boolean;
    saved text;
    soonest timestamptz;
    due timestamptz;
    batch bigint;
BEGIN
    FOREACH outcome IN ARRAY p_outcomes LOOP
        SELECT cancelling INTO cancelled FROM dbqueue.jobs
        WHERE id = outcome.id AND claim = outcome.claim FOR NO KEY UPDATE SKIP LOCKED;
        IF NOT FOUND THEN
            PERFORM FROM dbqueue.jobs WHERE id = outcome.id AND claim = outcome.claim;
            saved := CASE WHEN FOUND THEN 'locked' ELSE 'lost' END;
        ELSIF cancelled OR outcome.kind = 'discarded' THEN
            saved := CASE WHEN cancelled THEN 'cancelled' ELSE 'discarded' END;
            PERFORM dbqueue.retire_jobs(ARRAY[outcome.id], saved, outcome.error);
        ELSIF outcome.kind = 'succeeded' THEN
            saved := 'running';
        ELSE
            due := clock_timestamp() + make_interval(secs => outcome.wait);
            UPDATE dbqueue.jobs
            SET state = CASE outcome.kind WHEN 'failed' THEN 'failed'
                                          ELSE dbqueue.waiting_state(due) END,
                run_at = coalesce(due, run_at),
                attempts = attempts - (outcome.kind NOT IN ('retried', 'failed'))::integer,
                claim = NULL, admitted = false, is_async = coalesce(outcome.is_async, is_async),
                deaths = coalesce(outcome.deaths, deaths),
                timed_out = timed_out AND outcome.kind NOT IN ('retried', 'failed'),
                unique_key = CASE WHEN outcome.kind <> 'failed' THEN unique_key END,
                unknown_since = CASE outcome.kind
                    WHEN 'unknown' THEN coalesce(unknown_since, clock_timestamp())
                    WHEN 'returned' THEN unknown_since END,
                failed_at = CASE WHEN outcome.kind = 'failed' THEN clock_timestamp() END,
                error_type = coalesce(outcome.error ->> 'type', error_type),
                errors = dbqueue.with_error(errors, outcome.error)
            WHERE id = outcome.id
            RETURNING state, run_at, batch_id INTO saved, due, batch;
            IF saved <> 'failed' THEN
                soonest := least(soonest, due);
            ELSIF batch IS NOT NULL THEN
                -- Now, or a retry or a delete could hide the failure from the batch's callbacks.
                PERFORM dbqueue.settle_batch(batch);
            END IF;
        END IF;
        RETURN NEXT saved;
    END LOOP;
    IF soonest < clock_timestamp() + interval '2 seconds' THEN
        PERFORM pg_notify('dbqueue.jobs', 'all:');
    END IF;
END $$;
