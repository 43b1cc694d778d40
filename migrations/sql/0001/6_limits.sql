-- How many more jobs may start under a limit now.
CREATE FUNCTION dbqueue.room(p_limit dbqueue.limits) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    now timestamptz := clock_timestamp();
    used bigint;
BEGIN
    IF p_limit.per IS NULL THEN
        SELECT count(*) INTO used FROM dbqueue.jobs
        WHERE concurrency_key = p_limit.key AND admitted
          AND (state = ANY ('{ready,running}') OR blocked_by = 'concurrency');
    ELSE
        SELECT p_limit.started - earlier INTO used FROM dbqueue.rate_starts
        WHERE key = p_limit.key AND expires_at > now ORDER BY expires_at, earlier LIMIT 1;
    END IF;
    RETURN greatest(p_limit.capacity - coalesce(used, 0), 0);
END $$;

-- The first jobs that wait under a limit, whether parked, ready, or claimed and not yet admitted.
-- Since ready jobs keep their place, no worker can start a later job before an earlier one.
CREATE FUNCTION dbqueue.line(p_limit dbqueue.limits, p_length bigint)
RETURNS TABLE (id bigint, state text) LANGUAGE sql STABLE AS $$
    (SELECT id, state FROM dbqueue.jobs
     WHERE p_limit.per IS NULL AND concurrency_key = p_limit.key AND NOT admitted
       AND (state = ANY ('{ready,running}') OR blocked_by = 'concurrency')
       AND queue NOT IN (SELECT queue FROM dbqueue.paused_queues ORDER BY queue)
     ORDER BY priority, run_at, id LIMIT least(p_length, 2000))
    UNION ALL
    (SELECT id, state FROM dbqueue.jobs
     WHERE p_limit.per IS NOT NULL AND rate_key = p_limit.key AND NOT admitted
       AND (state = ANY ('{ready,running}') OR blocked_by = 'rate')
       AND queue NOT IN (SELECT queue FROM dbqueue.paused_queues ORDER BY queue)
     ORDER BY priority, run_at, id LIMIT least(p_length, 2000))
$$;

-- Decides which jobs of a claim may start, and parks those that are over a limit. Jobs that spend
-- something by being admitted (a start under a rate, their unique key) need one of p_seats.
-- Returns a verdict for each job that it could lock: 'admitted', 'parked' or 'unseated'.
CREATE FUNCTION dbqueue.admit_if_owned(p_claim bigint, p_ids bigint[], p_limits json, p_seats integer)
RETURNS TABLE (job_id bigint, verdict text) LANGUAGE plpgsql AS $$
DECLARE
    held dbqueue.limits[];
    in_turn jsonb;  -- a set of "id key"
    job record;
    obstacle text;
    rate_keys text[];
BEGIN
    -- Keys are locked in order, so that workers cannot deadlock.
    WITH locked AS (
        INSERT INTO dbqueue.limits AS known (key, capacity, per, check_at)
        SELECT key, capacity, make_interval(secs => per),
               clock_timestamp() + make_interval(secs => coalesce(per, 1))
        FROM json_to_recordset(p_limits) AS (key text, capacity integer, per float8)
        ORDER BY key COLLATE "C"
        ON CONFLICT (key) DO UPDATE SET capacity = excluded.capacity, per = excluded.per,
                                        check_at = least(known.check_at, excluded.check_at)
        RETURNING known
    ) SELECT array_agg(known) INTO held FROM locked;

    SELECT coalesce(jsonb_object_agg(line.id || ' ' || rule.key, true), '{}') INTO in_turn
    FROM unnest(held) AS rule, LATERAL (SELECT dbqueue.room(rule) OFFSET 0) AS room (size),
         dbqueue.line(rule, room.size) AS line
    WHERE line.state = 'running';

    FOR job IN
        SELECT locked.* FROM unnest(p_ids) AS wanted, LATERAL (
            SELECT ctid AS row_id, id, concurrency_key, rate_key, unique_key FROM dbqueue.jobs
            WHERE id = wanted AND claim = p_claim AND NOT cancelling FOR UPDATE SKIP LOCKED
        ) AS locked
    LOOP
        job_id := job.id;
        obstacle := CASE WHEN NOT in_turn ? (job.id || ' ' || job.concurrency_key) THEN 'concurrency'
                         WHEN NOT in_turn ? (job.id || ' ' || job.rate_key) THEN 'rate' END;
        IF obstacle IS NOT NULL THEN
            verdict := 'parked';
            UPDATE dbqueue.jobs
            SET state = 'blocked', blocked_by = obstacle, claim = NULL, attempts = attempts - 1
            WHERE ctid = job.row_id;
        ELSIF p_seats <= 0 AND num_nonnulls(job.rate_key, job.unique_key) > 0 THEN
            verdict := 'unseated';
        ELSE
            verdict := 'admitted';
            p_seats := p_seats - 1;
            rate_keys := rate_keys || job.rate_key;
            UPDATE dbqueue.jobs SET admitted = true, unique_key = NULL WHERE ctid = job.row_id;
        END IF;
        RETURN NEXT;
    END LOOP;

    FOR job IN
        SELECT key, count(*) AS starts FROM unnest(rate_keys) AS key WHERE key IS NOT NULL GROUP BY key
    LOOP
        WITH rule AS (
            UPDATE dbqueue.limits SET started = started + job.starts WHERE key = job.key RETURNING *)
        INSERT INTO dbqueue.rate_starts
        SELECT key, clock_timestamp() + per, started - job.starts FROM rule;
    END LOOP;
END $$;

-- Readies the parked jobs whose turn has come, under a limit that the caller has locked. A job that
-- is readied too early is only parked again: admission alone keeps the limit.
CREATE FUNCTION dbqueue.advance_line(p_limit dbqueue.limits) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    now timestamptz := clock_timestamp();
    room bigint := dbqueue.room(p_limit);
    waiting boolean;
    due bigint[];
    readied bigint := 0;
    next_expiry timestamptz;
    next_check timestamptz;
BEGIN
    SELECT count(*) > 0, array_agg(id) FILTER (WHERE state = 'blocked' AND room > 0)
    INTO waiting, due FROM dbqueue.line(p_limit, greatest(room, 1));
    IF due IS NOT NULL THEN
        UPDATE dbqueue.jobs SET state = 'ready', blocked_by = NULL WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM dbqueue.jobs
            WHERE id = ANY (due) AND blocked_by <> 'parents' FOR NO KEY UPDATE SKIP LOCKED));
        GET DIAGNOSTICS readied = ROW_COUNT;
    END IF;
    IF p_limit.per IS NOT NULL THEN
        DELETE FROM dbqueue.rate_starts WHERE key = p_limit.key AND expires_at <= now;
        SELECT expires_at INTO next_expiry FROM dbqueue.rate_starts
        WHERE key = p_limit.key ORDER BY expires_at LIMIT 1;
    END IF;

    -- The line leaves out paused queues, whose parked jobs still need this row.
    waiting := waiting OR EXISTS (SELECT FROM dbqueue.paused_queues ORDER BY queue);
    next_check := least(next_expiry, CASE
        WHEN waiting AND room > 2000 THEN now + interval '50 milliseconds'
        WHEN waiting AND (room > 0 OR p_limit.per IS NULL) THEN now + interval '1 second' END);
    IF next_check IS NULL THEN
        DELETE FROM dbqueue.limits WHERE key = p_limit.key;
    ELSIF p_limit.check_at <= now OR next_check < p_limit.check_at THEN
        UPDATE dbqueue.limits SET check_at = next_check WHERE key = p_limit.key;
    END IF;
    RETURN readied;
END $$;

-- Advances the lines of p_keys, whose jobs have just ended, or else of up to p_limit keys that are
-- due a look. Returns how many jobs it readied, and the seconds until the next key is due.
CREATE FUNCTION dbqueue.advance_lines(
    p_keys text[], p_limit integer, OUT readied bigint, OUT next_in float8
) LANGUAGE plpgsql AS $$
DECLARE
    now timestamptz := clock_timestamp();
    held dbqueue.limits[];
BEGIN
    IF p_keys IS NOT NULL THEN
        -- Waits for the lock: an admission under way may be parking a job behind one that just ended.
        held := ARRAY(SELECT rule FROM dbqueue.limits AS rule WHERE key = ANY (p_keys)
                      ORDER BY key FOR UPDATE);
    ELSE
        held := ARRAY(SELECT rule FROM dbqueue.limits AS rule WHERE check_at <= now
                      ORDER BY check_at LIMIT p_limit FOR UPDATE SKIP LOCKED);
    END IF;
    SELECT coalesce(sum(dbqueue.advance_line(rule)), 0) INTO readied FROM unnest(held) AS rule;
    IF readied > 0 THEN
        PERFORM pg_notify('dbqueue.jobs', 'ready:');
    END IF;
    SELECT date_part('epoch', check_at - clock_timestamp()) INTO next_in FROM dbqueue.limits
    ORDER BY check_at LIMIT 1;
END $$;
