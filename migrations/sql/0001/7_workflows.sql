-- News for children: parents that have ended. Whoever ends a job only appends here, so it never
-- waits for an edge that is being checked, and its news is not overwritten by that check.
CREATE TABLE dbqueue.ended_parents (
    id        bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    parent_id bigint,
    batch_id  bigint,
    delayed   boolean NOT NULL DEFAULT false
) WITH (vacuum_truncate = false);

-- Receipts also outlive two other things, under ids that no job has: the negative of a job's id
-- says that its result was pruned, and this id says that a batch succeeded.
CREATE FUNCTION dbqueue.receipt_of_batch(p_id bigint) RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
    SELECT p_id - (1::bigint << 62)
$$;

-- Whether a transaction that we cannot see has inserted this job, or else this batch. No snapshot
-- shows that, but the primary key makes a second insert wait. Ours is always taken back.
CREATE FUNCTION dbqueue.is_on_its_way(p_job bigint, p_batch bigint) RETURNS boolean
LANGUAGE plpgsql SET lock_timeout = '1ms' AS $$
BEGIN
    IF p_job IS NOT NULL THEN
        INSERT INTO dbqueue.jobs (id, name, state, notify) VALUES (p_job, '', 'blocked', false);
    ELSE
        INSERT INTO dbqueue.batches (id) VALUES (p_batch);
    END IF;
    RAISE no_data_found;
EXCEPTION
    WHEN no_data_found THEN RETURN false;
    WHEN lock_not_available OR unique_violation THEN RETURN true;
END $$;

-- state_of, but never null: a job that cannot be seen is 'uncommitted' or 'deleted'.
CREATE FUNCTION dbqueue.fate_of_job(p_id bigint) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    state text := dbqueue.state_of(p_id);
BEGIN
    IF state IS NULL AND dbqueue.is_on_its_way(p_id, NULL) THEN
        RETURN 'uncommitted';
    END IF;
    -- It may have been committed, and have run, between those two looks.
    RETURN coalesce(state, dbqueue.state_of(p_id), 'deleted');
END $$;

CREATE FUNCTION dbqueue.fate_of_batch(p_id bigint) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    RETURN coalesce(
        (SELECT CASE WHEN cancelled_at IS NOT NULL THEN 'cancelled'
                     WHEN succeeded_at IS NOT NULL THEN 'succeeded' ELSE 'running' END
         FROM dbqueue.batches WHERE id = p_id),
        dbqueue.state_of(dbqueue.receipt_of_batch(p_id)),
        CASE WHEN dbqueue.is_on_its_way(NULL, p_id) THEN 'uncommitted' ELSE 'deleted' END);
END $$;

-- Tells the waiters and the children of these jobs that they ended.
CREATE FUNCTION dbqueue.announce_ends(p_ids bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_notify('dbqueue.waiters', job_id::text) FROM dbqueue.waiters WHERE job_id = ANY (p_ids);
    INSERT INTO dbqueue.ended_parents (parent_id)
    SELECT DISTINCT parent_id FROM dbqueue.dependencies WHERE parent_id = ANY (p_ids);
END $$;

CREATE FUNCTION dbqueue.stop_awaiting(p_ids bigint[]) RETURNS void
LANGUAGE sql SET enable_seqscan = off SET jit = off AS $$
    DELETE FROM dbqueue.waiters WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM dbqueue.waiters WHERE job_id = ANY (p_ids) FOR UPDATE SKIP LOCKED))
$$;

-- The unmet edges to a job, or else to a batch. "IS NOT TRUE" keeps the indexes of all unmet edges
-- out of the plan.
CREATE FUNCTION dbqueue.edges_to(p_job bigint, p_batch bigint) RETURNS tid[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        SELECT ctid FROM dbqueue.dependencies WHERE parent_id = p_job AND met IS NOT TRUE
        UNION ALL
        SELECT ctid FROM dbqueue.dependencies WHERE parent_batch_id = p_batch AND met IS NOT TRUE);
END $$;

-- Puts the edges to parents that have ended first in the queue of checks. Returns whether to go on.
CREATE FUNCTION dbqueue.hurry_children(p_limit integer) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    news dbqueue.ended_parents;
    edges tid[];
    moved integer;
    delivered integer := 0;
BEGIN
    FOR news IN SELECT * FROM dbqueue.ended_parents ORDER BY id LIMIT p_limit FOR UPDATE SKIP LOCKED
    LOOP
        edges := dbqueue.edges_to(news.parent_id, news.batch_id);
        UPDATE dbqueue.dependencies SET check_at = 'epoch' WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM dbqueue.dependencies WHERE ctid = ANY (edges) FOR UPDATE SKIP LOCKED));
        GET DIAGNOSTICS moved = ROW_COUNT;
        IF moved = cardinality(edges) THEN
            DELETE FROM dbqueue.ended_parents WHERE id = news.id;
            delivered := delivered + 1;
        ELSIF NOT news.delayed THEN  -- another worker is checking an edge, maybe from before the end
            UPDATE dbqueue.ended_parents SET delayed = true WHERE id = news.id;
            PERFORM pg_notify('dbqueue.jobs', 'dependencies:');
        END IF;
    END LOOP;
    RETURN delivered = p_limit;
END $$;

-- Checks up to p_limit edges against committed rows, and releases or cancels their children. Ends
-- only hurry this, so a parent may end while its child is uncommitted. Returns whether to go on.
CREATE FUNCTION dbqueue.resolve_dependencies(p_limit integer, OUT readied integer, OUT more boolean)
LANGUAGE plpgsql AS $$
DECLARE
    now timestamptz := clock_timestamp();
    edge record;
    child record;
    parent_state text;
    hurried integer := 0;
    bereft bigint[];  -- the batches of the children that were cancelled
BEGIN
    readied := 0;
    more := dbqueue.hurry_children(p_limit);
    FOR edge IN
        SELECT ctid AS row_id, * FROM dbqueue.dependencies WHERE NOT met AND check_at <= now
        ORDER BY check_at LIMIT p_limit FOR UPDATE SKIP LOCKED
    LOOP
        hurried := hurried + (edge.check_at = 'epoch')::integer;
        parent_state := CASE WHEN edge.parent_id IS NOT NULL THEN dbqueue.fate_of_job(edge.parent_id)
                             ELSE dbqueue.fate_of_batch(edge.parent_batch_id) END;
        IF parent_state NOT IN ('succeeded', 'cancelled', 'discarded', 'deleted') THEN
            UPDATE dbqueue.dependencies
            SET check_at = now + CASE WHEN edge.check_at = 'epoch' THEN interval '1 second'
                                      ELSE interval '10 seconds' END
            WHERE ctid = edge.row_id;
            CONTINUE;
        END IF;

        -- The child's lock keeps two workers from each seeing the other's edge as unmet.
        SELECT blocked_by, batch_id INTO child FROM dbqueue.jobs
        WHERE id = edge.job_id FOR NO KEY UPDATE SKIP LOCKED;
        IF NOT FOUND AND EXISTS (SELECT FROM dbqueue.jobs WHERE id = edge.job_id) THEN
            -- Behind the hurried edges, but ahead of any backlog of routine checks.
            UPDATE dbqueue.dependencies SET check_at = timestamptz 'epoch' + interval '1 day'
            WHERE ctid = edge.row_id;
            PERFORM pg_notify('dbqueue.jobs', 'dependencies:') WHERE edge.check_at = 'epoch';
            CONTINUE;
        END IF;
        UPDATE dbqueue.dependencies SET met = true WHERE ctid = edge.row_id;
        CONTINUE WHEN child.blocked_by IS DISTINCT FROM 'parents';

        IF parent_state <> 'succeeded' THEN
            PERFORM dbqueue.retire_jobs(ARRAY[edge.job_id], 'cancelled', jsonb_build_object(
                'type', 'Cancelled', 'message', format('its parent, %s, was %s',
                    coalesce('job ' || edge.parent_id, 'batch ' || edge.parent_batch_id), parent_state)));
            PERFORM dbqueue.announce_ends(ARRAY[edge.job_id]);
            bereft := array_append(bereft, child.batch_id);
            more := true;
        ELSIF NOT EXISTS (SELECT FROM dbqueue.dependencies WHERE job_id = edge.job_id AND NOT met) THEN
            UPDATE dbqueue.jobs
            SET state = dbqueue.waiting_state(run_at), blocked_by = NULL, run_at = greatest(run_at, now)
            WHERE id = edge.job_id;
            readied := readied + 1;
        END IF;
    END LOOP;
    PERFORM dbqueue.settle_batch(id) FROM (SELECT DISTINCT unnest(bereft)) AS batch (id)
    WHERE id IS NOT NULL;
    more := more OR hurried = p_limit;
    IF readied > 0 THEN
        PERFORM pg_notify('dbqueue.jobs', 'ready:');
    END IF;
END $$;

CREATE FUNCTION dbqueue.open_batches(p_after bigint, p_limit integer) RETURNS SETOF bigint
LANGUAGE sql STABLE SET enable_sort = off SET jit = off AS $$
    SELECT id FROM dbqueue.batches WHERE closed_at IS NULL AND id > p_after
    ORDER BY closed_at, id LIMIT p_limit
$$;

-- What a batch's members amount to, in one snapshot.
CREATE FUNCTION dbqueue.batch_members(p_id bigint, OUT pending boolean, OUT failed boolean)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    -- Backwards from the last ready member: those that are done leave dead entries at the front.
    pending := (SELECT state FROM dbqueue.jobs
                WHERE batch_id = p_id AND state > 'failed' AND state <= 'ready'
                ORDER BY state DESC LIMIT 1) IS NOT NULL
            OR EXISTS (SELECT FROM dbqueue.jobs WHERE batch_id = p_id AND state < 'failed')
            OR EXISTS (SELECT FROM dbqueue.jobs WHERE batch_id = p_id AND state > 'ready');
    failed := EXISTS (
        SELECT FROM dbqueue.jobs WHERE batch_id = p_id AND state >= 'failed' AND state <= 'failed');
END $$;

-- Enqueues the callbacks that are due. Returns whether anything happened. A member's failure calls
-- it in the same transaction: a retry or a deletion could remove the evidence before any sweep.
-- A batch has no total while it is being filled, so only its maker can know that it is p_empty.
CREATE FUNCTION dbqueue.settle_batch(p_id bigint, p_empty boolean DEFAULT false) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    now timestamptz := clock_timestamp();
    members record;
    batch dbqueue.batches;
    closing boolean;
    callback jsonb;
BEGIN
    -- Twice: a look, so that an idle batch is never locked, and the decision under that lock. The
    -- batch's last members may have committed between the first look and the lock.
    FOR look IN 1..2 LOOP
        members := dbqueue.batch_members(p_id);
        closing := NOT members.pending AND NOT members.failed;
        SELECT * INTO batch FROM dbqueue.batches
        WHERE id = p_id AND coalesce(closed_at, 'infinity') = 'infinity' AND (total > 0 OR p_empty)
          AND (closing OR members.failed AND failed_at IS NULL
               OR NOT members.pending AND finished_at IS NULL)
        FOR UPDATE SKIP LOCKED;
        IF NOT FOUND THEN
            RETURN false;
        END IF;
    END LOOP;
    FOREACH callback IN ARRAY ARRAY[
        CASE WHEN members.failed AND batch.failed_at IS NULL THEN batch.on_failure END,
        CASE WHEN closing AND batch.cancelled_at IS NULL THEN batch.on_success END,
        CASE WHEN NOT members.pending AND batch.finished_at IS NULL THEN batch.on_finish END
    ] LOOP
        CONTINUE WHEN callback IS NULL;
        PERFORM dbqueue.insert_jobs(ARRAY[jsonb_populate_record(NULL::dbqueue.new_job, callback)]);
    END LOOP;
    UPDATE dbqueue.batches
    SET failed_at = coalesce(failed_at, CASE WHEN members.failed THEN now END),
        finished_at = coalesce(finished_at, CASE WHEN NOT members.pending THEN now END),
        succeeded_at = CASE WHEN closing AND cancelled_at IS NULL THEN now END,
        closed_at = CASE WHEN closing THEN now END
    WHERE id = p_id;
    IF closing THEN
        INSERT INTO dbqueue.ended_parents (batch_id) VALUES (p_id);
        PERFORM dbqueue.leave_receipts(ARRAY[dbqueue.receipt_of_batch(p_id)])
        WHERE batch.cancelled_at IS NULL;
    END IF;
    RETURN true;
END $$;
