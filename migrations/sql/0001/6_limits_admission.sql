-- Locks the rows of these limits, and gives them the terms of the caller's declarations.
CREATE FUNCTION dbqueue.lock_limits(p_limits json) RETURNS dbqueue.limits[] LANGUAGE plpgsql AS $$
DECLARE
    now timestamptz := clock_timestamp();
    held dbqueue.limits[];
BEGIN
    WITH locked AS (
        INSERT INTO dbqueue.limits AS known (key, capacity, per, check_at)
        SELECT key, capacity, make_interval(secs => per), now + make_interval(secs => least(per, 1))
        FROM json_to_recordset(p_limits) AS (key text, capacity integer, per float8)
        ORDER BY key COLLATE "C"  -- or workers could deadlock
        ON CONFLICT (key) DO UPDATE SET capacity = excluded.capacity, per = excluded.per,
                                        check_at = least(known.check_at, excluded.check_at)
        RETURNING known
    ) SELECT array_agg(known) INTO held FROM locked;
    PERFORM dbqueue.shorten_window(rule) FROM unnest(held) AS rule WHERE per IS NOT NULL;
    RETURN held;
END $$;

-- A release may shorten a rate's window. Starts under the old one then count for one new window.
CREATE FUNCTION dbqueue.shorten_window(p_limit dbqueue.limits) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    latest timestamptz := clock_timestamp() + p_limit.per;
    beyond_slack timestamptz := latest + interval '3 seconds';
BEGIN
    IF EXISTS (SELECT FROM dbqueue.rate_starts WHERE key = p_limit.key AND expires_at > beyond_slack)
    THEN
        -- Into one row, with those inside the slack too: starts must expire in their order.
        WITH late AS (
            DELETE FROM dbqueue.rate_starts WHERE key = p_limit.key AND expires_at >= latest
            RETURNING earlier)
        INSERT INTO dbqueue.rate_starts SELECT p_limit.key, latest, min(earlier) FROM late;
    END IF;
END $$;

CREATE FUNCTION dbqueue.count_starts(p_key text, p_starts bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    -- Workers add differing slack to a window, and yet starts must expire in their order.
    previous timestamptz := (SELECT expires_at FROM dbqueue.rate_starts WHERE key = p_key
                             ORDER BY expires_at DESC LIMIT 1);
BEGIN
    WITH rule AS (
        UPDATE dbqueue.limits SET started = started + p_starts WHERE key = p_key RETURNING *)
    INSERT INTO dbqueue.rate_starts (key, expires_at, earlier)
    SELECT key, greatest(clock_timestamp() + per, previous + interval '1 microsecond'),
           started - p_starts
    FROM rule;
END $$;

-- Takes back starts that were counted and did not happen. They expire at p_expiry or soon after.
CREATE FUNCTION dbqueue.refund_starts(p_key text, p_expiry timestamptz, p_starts bigint)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    counted timestamptz;
BEGIN
    PERFORM FROM dbqueue.limits WHERE key = p_key FOR UPDATE;
    -- Their own row or an earlier one, which errs on the side of the limit.
    SELECT expires_at INTO counted FROM dbqueue.rate_starts
    WHERE key = p_key AND expires_at >= p_expiry ORDER BY expires_at LIMIT 1;
    IF FOUND AND p_expiry > clock_timestamp() THEN
        UPDATE dbqueue.limits SET started = started - p_starts WHERE key = p_key;
        UPDATE dbqueue.rate_starts SET earlier = earlier - p_starts
        WHERE key = p_key AND expires_at > counted;
    END IF;
END $$;

-- Parks the ready jobs among the next p_count in line behind a job that is parked. That clears a flood
-- on one key out of the way of other jobs several times faster than claiming them would.
CREATE FUNCTION dbqueue.park_behind(p_id bigint, p_count integer) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    job dbqueue.jobs := (SELECT jobs FROM dbqueue.jobs WHERE id = p_id);
    behind tid[] := ARRAY(
        (SELECT ctid FROM dbqueue.jobs
         WHERE job.blocked_by = 'concurrency' AND concurrency_key = job.concurrency_key
           AND NOT admitted AND (priority, run_at, id) > (job.priority, job.run_at, job.id)
           AND (state = ANY ('{ready,running}') OR blocked_by = 'concurrency')
         ORDER BY priority, run_at, id LIMIT p_count)
        UNION ALL
        (SELECT ctid FROM dbqueue.jobs
         WHERE job.blocked_by = 'rate' AND rate_key = job.rate_key
           AND NOT admitted AND (priority, run_at, id) > (job.priority, job.run_at, job.id)
           AND (state = ANY ('{ready,running}') OR blocked_by = 'rate')
         ORDER BY priority, run_at, id LIMIT p_count));
BEGIN
    UPDATE dbqueue.jobs SET state = 'blocked', blocked_by = job.blocked_by WHERE ctid = ANY (ARRAY(
        -- The expression keeps the index of all ready jobs out of the plan.
        SELECT ctid FROM dbqueue.jobs WHERE ctid = ANY (behind) AND state || '' = 'ready'
        FOR NO KEY UPDATE SKIP LOCKED));
END $$;

-- Decides which jobs of a claim may start, and parks those that are over a limit. Jobs that spend
-- something by being admitted (a start under a rate, their unique key) need one of p_seats.
-- Returns a verdict for each job that it could lock: 'admitted', 'unseated', or what it is parked
-- by, 'concurrency' or 'rate'.
CREATE FUNCTION dbqueue.admit_if_owned(p_claim bigint, p_ids bigint[], p_limits json, p_seats integer)
RETURNS TABLE (job_id bigint, verdict text) LANGUAGE plpgsql AS $$
DECLARE
    held dbqueue.limits[] := dbqueue.lock_limits(p_limits);
    paused text[] := ARRAY(SELECT queue FROM dbqueue.paused_queues ORDER BY queue);
    in_turn jsonb;  -- a set of "id key"
    job record;
    admitted_rows tid[];
    rate_keys text[];
    parked integer := 0;
    last_parked bigint;
BEGIN
    SELECT coalesce(jsonb_object_agg(line.id || ' ' || rule.key, true), '{}') INTO in_turn
    FROM unnest(held) AS rule, LATERAL (SELECT dbqueue.room(rule) OFFSET 0) AS room (size),
         dbqueue.line(rule, room.size, paused) AS line
    WHERE line.state = 'running';

    FOR job IN
        SELECT locked.* FROM unnest(p_ids) AS wanted, LATERAL (
            SELECT ctid AS row_id, id, concurrency_key, rate_key, unique_key FROM dbqueue.jobs
            WHERE id = wanted AND claim = p_claim AND NOT cancelling FOR UPDATE SKIP LOCKED
        ) AS locked
    LOOP
        job_id := job.id;
        verdict := CASE
            WHEN NOT in_turn ? (job.id || ' ' || job.concurrency_key) THEN 'concurrency'
            WHEN NOT in_turn ? (job.id || ' ' || job.rate_key) THEN 'rate'
            WHEN p_seats <= 0 AND num_nonnulls(job.rate_key, job.unique_key) > 0 THEN 'unseated'
            ELSE 'admitted' END;
        IF verdict = 'admitted' THEN
            p_seats := p_seats - 1;
            admitted_rows := admitted_rows || job.row_id;
            rate_keys := rate_keys || job.rate_key;
        ELSIF verdict <> 'unseated' THEN
            UPDATE dbqueue.jobs
            SET state = 'blocked', blocked_by = verdict, claim = NULL, attempts = attempts - 1
            WHERE ctid = job.row_id;
            parked := parked + 1;
            last_parked := job.id;
        END IF;
        RETURN NEXT;
    END LOOP;

    IF parked >= 50 THEN
        PERFORM dbqueue.park_behind(last_parked, least(10 * parked, 5000));
    END IF;
    UPDATE dbqueue.jobs SET admitted = true, unique_key = NULL WHERE ctid = ANY (admitted_rows);
    PERFORM dbqueue.count_starts(key, count(*)) FROM unnest(rate_keys) AS key
    WHERE key IS NOT NULL GROUP BY key;
END $$;
