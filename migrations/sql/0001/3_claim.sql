-- The unpaused queues that match and have ready jobs, found by hopping along the index.
CREATE FUNCTION dbqueue.ready_queues(p_pattern text) RETURNS SETOF text LANGUAGE sql STABLE AS $$
    WITH RECURSIVE hop (queue) AS (
        (SELECT queue FROM dbqueue.jobs WHERE state = 'ready' ORDER BY queue LIMIT 1)
        UNION ALL
        SELECT (SELECT queue FROM dbqueue.jobs WHERE state = 'ready' AND queue > hop.queue
                ORDER BY queue LIMIT 1)
        FROM hop WHERE queue IS NOT NULL
    )
    SELECT queue FROM hop
    WHERE queue LIKE p_pattern
      AND NOT EXISTS (SELECT FROM dbqueue.paused_queues AS paused WHERE paused.queue = hop.queue)
$$;

-- A stretch of the order: after a place, and up to the end of a priority.
CREATE TYPE dbqueue.stretch AS (priority integer, run_at timestamptz, id bigint, last_priority integer);

-- Never claimed ahead: a unique job, which loses its key to the claim, a suspect in a crash, and a
-- job whose arguments would fill the worker's memory.
CREATE FUNCTION dbqueue.must_start(unique_key text, deaths smallint, args json) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT unique_key IS NOT NULL OR deaths > 0 OR pg_column_size(args) > 8000
$$;

-- Ready jobs in a stretch: of all queues, and of one. Both are inlined.
CREATE FUNCTION dbqueue.front(p_async boolean, p_in dbqueue.stretch)
RETURNS TABLE (row_id tid, queue text) LANGUAGE sql STABLE AS $$
    SELECT ctid, queue FROM dbqueue.jobs
    WHERE state = 'ready' AND is_async = p_async
      AND (priority, run_at, id) > (p_in.priority, p_in.run_at, p_in.id)
      AND priority <= p_in.last_priority
    ORDER BY priority, run_at, id
$$;

CREATE FUNCTION dbqueue.front_of(p_queue text, p_async boolean, p_in dbqueue.stretch)
RETURNS TABLE (row_id tid, priority integer, run_at timestamptz, id bigint)
LANGUAGE sql STABLE AS $$
    SELECT ctid, priority, run_at, id FROM dbqueue.jobs
    -- With a plain "=", the planner may filter the index of all queues instead.
    WHERE state = 'ready' AND queue = ANY (ARRAY[p_queue]) AND is_async = p_async
      AND (priority, run_at, id) > (p_in.priority, p_in.run_at, p_in.id)
      AND priority <= p_in.last_priority
    ORDER BY queue, priority, run_at, id
$$;

-- Locks the next jobs of the queue p_queue, or else of the queues like p_pattern.
CREATE FUNCTION dbqueue.lock_next_jobs(
    p_queue text, p_pattern text, p_async boolean, p_in dbqueue.stretch, p_limit integer
) RETURNS TABLE (row_id tid, at_once boolean) LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
    now timestamptz := clock_timestamp();
    paused text[] := ARRAY(SELECT queue FROM dbqueue.paused_queues ORDER BY queue);
    depth integer := 2 * p_limit + 100;  -- some will turn out to be locked
    candidates tid[];
BEGIN
    IF p_queue = ANY (paused) THEN
        RETURN;
    ELSIF p_queue IS NOT NULL THEN
        RETURN QUERY SELECT ctid, dbqueue.must_start(unique_key, deaths, args) FROM dbqueue.jobs
        WHERE state = 'ready' AND queue = ANY (ARRAY[p_queue]) AND is_async = p_async
          AND (priority, run_at, id) > (p_in.priority, p_in.run_at, p_in.id)
          AND priority <= p_in.last_priority
          AND run_at <= now
        ORDER BY queue, priority, run_at, id LIMIT p_limit FOR UPDATE SKIP LOCKED;
    ELSIF p_pattern = '%' AND paused = '{}' THEN
        RETURN QUERY SELECT ctid, dbqueue.must_start(unique_key, deaths, args) FROM dbqueue.jobs
        WHERE state = 'ready' AND is_async = p_async
          AND (priority, run_at, id) > (p_in.priority, p_in.run_at, p_in.id)
          AND priority <= p_in.last_priority
          AND run_at <= now
        ORDER BY priority, run_at, id LIMIT p_limit FOR UPDATE SKIP LOCKED;
    ELSE
        -- Sift the front of all queues. Where others' jobs crowd it, merge the matching queues.
        candidates := ARRAY(
            SELECT row_id FROM (SELECT * FROM dbqueue.front(p_async, p_in) LIMIT depth) AS front
            WHERE queue LIKE p_pattern AND queue <> ALL (paused));
        IF cardinality(candidates) < p_limit + 50 THEN
            candidates := ARRAY(
                SELECT row_id FROM dbqueue.ready_queues(p_pattern) AS name,
                LATERAL (SELECT * FROM dbqueue.front_of(name, p_async, p_in) LIMIT depth) AS front
                ORDER BY priority, run_at, id LIMIT depth);
        END IF;
        RETURN QUERY SELECT job.* FROM unnest(candidates) AS candidate, LATERAL (
            SELECT ctid, dbqueue.must_start(unique_key, deaths, args) FROM dbqueue.jobs
            WHERE ctid = candidate AND state = 'ready' AND run_at <= now FOR UPDATE SKIP LOCKED
        ) AS job LIMIT p_limit;
    END IF;
END $$;

-- Claims up to p_limit jobs, of which the first p_free will start at once.
CREATE FUNCTION dbqueue.claim_jobs(
    p_worker bigint, p_claim bigint, p_queue text, p_pattern text, p_async boolean,
    p_in dbqueue.stretch, p_limit integer, p_free integer
) RETURNS TABLE (
    priority integer, run_at double precision, id bigint, name text, args text, queue text,
    attempt integer, extras text
) LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
    now timestamptz := clock_timestamp();
    locked tid[];
    must_start boolean[];
BEGIN
    -- Locking is a statement of its own, so that no plan can run it twice and exceed the limit.
    SELECT array_agg(row_id), array_agg(at_once) INTO locked, must_start
    FROM dbqueue.lock_next_jobs(p_queue, p_pattern, p_async, p_in, p_limit);
    IF locked IS NULL THEN
        RETURN;
    END IF;
    locked := locked[:coalesce(array_position(must_start, true, p_free + 1) - 1, p_limit)];

    -- A worker that was declared dead gets nothing: nobody would rescue it again.
    PERFORM FROM dbqueue.workers WHERE id = p_worker FOR KEY SHARE;
    IF NOT FOUND THEN
        RETURN;
    END IF;

    RETURN QUERY UPDATE dbqueue.jobs
    SET state = 'running', claim = p_claim, worker_id = p_worker, started_at = now,
        attempts = attempts + 1,
        -- A job under a limit may yet be parked, so it keeps its key until it is admitted.
        unique_key = CASE WHEN num_nonnulls(concurrency_key, rate_key) > 0 THEN unique_key END
    WHERE ctid = ANY (locked)
    RETURNING priority, date_part('epoch', run_at), id, name, args::text, queue, attempts,
        CASE WHEN deaths > 0 OR timed_out OR num_nonnulls(
            meta, tags, concurrency_key, rate_key, unknown_since) > 0
        THEN json_build_object(
            'meta', meta::text, 'tags', tags, 'batch_id', batch_id, 'deaths', deaths,
            'timed_out', timed_out, 'concurrency_key', concurrency_key, 'rate_key', rate_key,
            'unknown_for', date_part('epoch', now - unknown_since))::text
        -- Null outside a batch. The worker knows this short form by its start.
        ELSE '{"batch_id":' || batch_id || '}' END;
END $$;

-- Makes due jobs ready. Returns how many, and the seconds until the next one is due.
CREATE FUNCTION dbqueue.promote_due_jobs(p_limit integer, OUT promoted integer, OUT next_in float8)
LANGUAGE plpgsql AS $$
DECLARE
    now timestamptz := clock_timestamp();
BEGIN
    -- NO KEY UPDATE, since an open enqueue may hold the row as its twin.
    UPDATE dbqueue.jobs SET state = 'ready' WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM dbqueue.jobs WHERE state = 'scheduled' AND run_at <= now
        ORDER BY run_at LIMIT p_limit FOR NO KEY UPDATE SKIP LOCKED));
    GET DIAGNOSTICS promoted = ROW_COUNT;
    IF promoted > 0 THEN
        PERFORM pg_notify('dbqueue.jobs', 'ready:');
    END IF;
    SELECT date_part('epoch', run_at - clock_timestamp()) INTO next_in FROM dbqueue.jobs
    WHERE state = 'scheduled' AND run_at > now ORDER BY run_at LIMIT 1;
END $$;
