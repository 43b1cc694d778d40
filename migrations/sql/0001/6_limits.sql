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
CREATE FUNCTION dbqueue.line(p_limit dbqueue.limits, p_length bigint, p_skipped_queues text[])
RETURNS TABLE (id bigint, state text, queue text) LANGUAGE sql STABLE AS $$
    (SELECT id, state, queue FROM dbqueue.jobs
     WHERE p_limit.per IS NULL AND concurrency_key = p_limit.key AND NOT admitted
       AND (state = ANY ('{ready,running}') OR blocked_by = 'concurrency')
       AND queue <> ALL (p_skipped_queues)
     ORDER BY priority, run_at, id LIMIT least(p_length, 2000))
    UNION ALL
    (SELECT id, state, queue FROM dbqueue.jobs
     WHERE p_limit.per IS NOT NULL AND rate_key = p_limit.key AND NOT admitted
       AND (state = ANY ('{ready,running}') OR blocked_by = 'rate')
       AND queue <> ALL (p_skipped_queues)
     ORDER BY priority, run_at, id LIMIT least(p_length, 2000))
$$;

-- Readies the parked jobs whose turn has come, under a limit that the caller has locked. A job that
-- is readied too early is only parked again: admission alone keeps the limit.
CREATE FUNCTION dbqueue.advance_line(p_limit dbqueue.limits, p_paused text[]) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    now timestamptz := clock_timestamp();
    room bigint := dbqueue.room(p_limit);
    waiting boolean;
    meets_pause boolean;
    only_paused boolean := false;
    due bigint[];
    readied bigint := 0;
    next_check timestamptz;
BEGIN
    -- Jobs of paused queues are readied too, so that they start as soon as those are resumed.
    SELECT count(*) > 0, bool_or(queue = ANY (p_paused)),
           array_agg(id) FILTER (WHERE state = 'blocked')
    INTO waiting, meets_pause, due FROM dbqueue.line(p_limit, greatest(room, 1), '{}');
    IF room > 0 AND meets_pause THEN
        SELECT count(*) = 0, due || array_agg(id) FILTER (WHERE state = 'blocked')
        INTO only_paused, due FROM dbqueue.line(p_limit, room, p_paused);
    END IF;
    IF room > 0 AND due IS NOT NULL THEN
        UPDATE dbqueue.jobs SET state = 'ready', blocked_by = NULL WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM dbqueue.jobs
            WHERE id = ANY (due) AND blocked_by <> 'parents' FOR NO KEY UPDATE SKIP LOCKED));
        GET DIAGNOSTICS readied = ROW_COUNT;
    END IF;

    IF p_limit.per IS NOT NULL THEN
        DELETE FROM dbqueue.rate_starts WHERE key = p_limit.key AND expires_at <= now;
        SELECT expires_at INTO next_check FROM dbqueue.rate_starts
        WHERE key = p_limit.key ORDER BY expires_at LIMIT 1;
    END IF;
    -- A job may leave without a word: by a plain DELETE, say. Only a full rate is sure to stay full.
    IF waiting AND (room > 0 OR p_limit.per IS NULL) THEN
        next_check := least(next_check, now + CASE
            WHEN only_paused THEN interval '10 seconds'  -- finding that out read the whole line
            WHEN room > 2000 THEN interval '50 milliseconds'
            ELSE interval '1 second' END);
    END IF;
    IF next_check IS NULL THEN
        DELETE FROM dbqueue.limits WHERE key = p_limit.key;
    ELSIF p_limit.check_at <= now OR next_check < p_limit.check_at THEN
        UPDATE dbqueue.limits SET check_at = next_check WHERE key = p_limit.key;
    END IF;
    RETURN readied;
END $$;

-- Advances the lines of p_keys, which jobs have just left, or else of up to p_limit keys that are
-- due a look. Returns how many jobs it readied, and the seconds until the next key is due.
CREATE FUNCTION dbqueue.advance_lines(
    p_keys text[], p_limit integer, OUT readied bigint, OUT next_in float8
) LANGUAGE plpgsql AS $$
DECLARE
    now timestamptz := clock_timestamp();
    paused text[] := ARRAY(SELECT queue FROM dbqueue.paused_queues ORDER BY queue);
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
    SELECT coalesce(sum(dbqueue.advance_line(rule, paused)), 0) INTO readied
    FROM unnest(held) AS rule;
    IF readied > 0 THEN
        PERFORM pg_notify('dbqueue.jobs', 'ready:');
    END IF;
    SELECT date_part('epoch', check_at - clock_timestamp()) INTO next_in FROM dbqueue.limits
    ORDER BY check_at LIMIT 1;
END $$;
