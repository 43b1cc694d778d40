-- Returns a worker's running jobs to the queue at no cost in attempts: all of them, or those of
-- some claims. With p_death each records it and becomes a suspect. Those in p_timed_out are
-- marked instead, and their next run only records the timeout. Returns whether none is left.
CREATE FUNCTION dbqueue.release_jobs(
    p_worker bigint, p_claims bigint[], p_death text, p_timed_out bigint[] DEFAULT '{}'
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    job record;
    died boolean;
    released boolean := false;
    worker dbqueue.workers := (SELECT w FROM dbqueue.workers AS w WHERE id = p_worker);
BEGIN
    FOR job IN
        SELECT id, cancelling, timed_out, started_at, deaths FROM dbqueue.jobs
        WHERE state = 'running' AND worker_id = p_worker
          AND (p_claims IS NULL OR claim = ANY (p_claims))
        FOR NO KEY UPDATE SKIP LOCKED
    LOOP
        released := true;
        IF job.cancelling THEN
            PERFORM dbqueue.retire_jobs(ARRAY[job.id], 'cancelled', NULL);
            CONTINUE;
        END IF;
        died := CASE
            -- Marked twice, it hangs in the hooks that are told of its timeout. That must end too.
            WHEN job.id = ANY (p_timed_out) THEN job.timed_out
            -- A repeat suspect was only waiting there for a process of its own.
            WHEN job.deaths >= 2 AND worker.isolates THEN false
            ELSE p_death IS NOT NULL END;
        UPDATE dbqueue.jobs
        SET state = 'ready', claim = NULL, admitted = false, attempts = attempts - 1,
            timed_out = timed_out OR id = ANY (p_timed_out),
            deaths = CASE
                WHEN NOT died THEN deaths
                -- A job that gets further each time is no poison, however often it is killed.
                WHEN EXISTS (SELECT FROM dbqueue.checkpoints
                             WHERE job_id = job.id AND saved_at > job.started_at) THEN 1
                ELSE deaths + 1 END,
            error_type = CASE WHEN died THEN 'Crashed' ELSE error_type END,
            errors = dbqueue.with_error(errors, CASE WHEN died THEN jsonb_build_object(
                'type', 'Crashed', 'attempt', attempts,
                'message', coalesce(p_death, 'its hooks were stuck, and its process was replaced'),
                'worker', worker.host || ':' || worker.pid) END)
        WHERE id = job.id;
    END LOOP;
    IF released THEN
        PERFORM pg_notify('dbqueue.jobs', 'all:');
    END IF;
    RETURN NOT EXISTS (
        SELECT FROM dbqueue.jobs WHERE state = 'running' AND worker_id = p_worker
          AND (p_claims IS NULL OR claim = ANY (p_claims)));
END $$;

-- Ends the transactions of a worker that is gone, since their locks would block its jobs' next
-- runs. Then it releases the jobs and strikes the worker off. Returns false if it must be repeated.
CREATE FUNCTION dbqueue.remove_worker(
    p_worker bigint, p_death text, p_timed_out bigint[] DEFAULT '{}'
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    backend integer;
BEGIN
    FOR backend IN
        SELECT pid FROM pg_stat_activity
        WHERE application_name = 'dbqueue ' || p_worker AND state <> 'idle'
          AND (p_death IS NOT NULL OR EXISTS (
              SELECT FROM dbqueue.jobs WHERE state = 'running' AND worker_id = p_worker))
    LOOP
        BEGIN
            PERFORM pg_terminate_backend(backend);
        EXCEPTION WHEN insufficient_privilege THEN
            NULL;  -- another role's: it ends when its connection does
        END;
    END LOOP;
    -- This lock shuts out a claim that is still under way.
    PERFORM FROM dbqueue.workers WHERE id = p_worker FOR UPDATE SKIP LOCKED;
    IF FOUND AND dbqueue.release_jobs(p_worker, NULL, p_death, p_timed_out) THEN
        DELETE FROM dbqueue.workers WHERE id = p_worker;
    END IF;
    RETURN NOT EXISTS (SELECT FROM dbqueue.workers WHERE id = p_worker);
END $$;

-- Removes the workers that have been silent for p_patience, or for p_closed_patience if their
-- connection to this very server is closed. Silence counts only over the last p_witnessed, while
-- the caller could reach the database: after an outage, everyone gets time to come back.
CREATE FUNCTION dbqueue.rescue_from_silent_workers(
    p_witnessed interval, p_closed_patience interval, p_patience interval
) RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
    worker dbqueue.workers;
BEGIN
    FOR worker IN
        SELECT * FROM dbqueue.workers
        WHERE least(clock_timestamp() - heartbeat_at, p_witnessed) > CASE
            WHEN server_started_at = pg_postmaster_start_time()
             AND backend_pid NOT IN (SELECT pid FROM pg_stat_get_activity(NULL))
            THEN p_closed_patience ELSE p_patience END
        FOR NO KEY UPDATE SKIP LOCKED
    LOOP
        IF dbqueue.remove_worker(worker.id, 'its worker stopped sending heartbeats') THEN
            RETURN NEXT worker.host || ':' || worker.pid;
        END IF;
    END LOOP;
END $$;
