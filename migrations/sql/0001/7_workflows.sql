-- Tells waiters that these jobs ended, and puts their children first in the queue of checks.
CREATE FUNCTION dbqueue.announce_ends(p_ids bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_notify('dbqueue.waiters', job_id::text) FROM dbqueue.waiters WHERE job_id = ANY (p_ids);
    -- A skipped edge is being checked now, or else gets its routine check.
    UPDATE dbqueue.dependencies SET check_at = 'epoch' WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM dbqueue.dependencies
        WHERE parent_id = ANY (p_ids) AND met IS NOT TRUE FOR UPDATE SKIP LOCKED));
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
BEGIN
    readied := 0;
    more := false;
    FOR edge IN
        SELECT ctid AS row_id, * FROM dbqueue.dependencies WHERE NOT met AND check_at <= now
        ORDER BY check_at LIMIT p_limit FOR UPDATE SKIP LOCKED
    LOOP
        hurried := hurried + (edge.check_at = 'epoch')::integer;
        IF edge.parent_id IS NOT NULL THEN
            parent_state := coalesce(dbqueue.state_of(edge.parent_id), 'deleted');
        ELSE
            parent_state := coalesce((
                SELECT CASE WHEN cancelled_at IS NOT NULL THEN 'cancelled'
                            WHEN succeeded_at IS NOT NULL THEN 'succeeded' ELSE 'running' END
                FROM dbqueue.batches WHERE id = edge.parent_batch_id), 'deleted');
        END IF;
        IF parent_state NOT IN ('succeeded', 'cancelled', 'discarded', 'deleted') THEN
            UPDATE dbqueue.dependencies
            SET check_at = now + CASE WHEN edge.check_at = 'epoch' THEN interval '1 second'
                                      ELSE interval '10 seconds' END
            WHERE ctid = edge.row_id;
            CONTINUE;
        END IF;

        -- The child's lock keeps two workers from each seeing the other's edge as unmet.
        SELECT blocked_by, run_at INTO child FROM dbqueue.jobs
        WHERE id = edge.job_id FOR NO KEY UPDATE SKIP LOCKED;
        IF NOT FOUND AND EXISTS (SELECT FROM dbqueue.jobs WHERE id = edge.job_id) THEN
            UPDATE dbqueue.dependencies SET check_at = now WHERE ctid = edge.row_id;
            CONTINUE;
        END IF;
        UPDATE dbqueue.dependencies SET met = true WHERE ctid = edge.row_id;
        CONTINUE WHEN child.blocked_by IS DISTINCT FROM 'parents';

        IF parent_state <> 'succeeded' THEN
            PERFORM dbqueue.retire_jobs(ARRAY[edge.job_id], 'cancelled', jsonb_build_object(
                'type', 'Cancelled', 'message', format('its parent, %s, was %s',
                    coalesce('job ' || edge.parent_id, 'batch ' || edge.parent_batch_id), parent_state)));
            PERFORM dbqueue.announce_ends(ARRAY[edge.job_id]);
            more := true;
        ELSIF NOT EXISTS (SELECT FROM dbqueue.dependencies WHERE job_id = edge.job_id AND NOT met) THEN
            UPDATE dbqueue.jobs
            SET state = dbqueue.waiting_state(run_at), blocked_by = NULL, run_at = greatest(run_at, now)
            WHERE id = edge.job_id;
            readied := readied + 1;
        END IF;
    END LOOP;
    more := more OR hurried = p_limit;
    IF readied > 0 THEN
        PERFORM pg_notify('dbqueue.jobs', 'ready:');
    END IF;
END $$;

-- What a batch's members amount to, in one snapshot.
CREATE FUNCTION dbqueue.batch_members(p_id bigint, OUT pending boolean, OUT failed boolean)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    pending := EXISTS (SELECT FROM dbqueue.jobs WHERE batch_id = p_id AND state > 'failed')
            OR EXISTS (SELECT FROM dbqueue.jobs WHERE batch_id = p_id AND state < 'failed');
    failed := EXISTS (
        SELECT FROM dbqueue.jobs WHERE batch_id = p_id AND state >= 'failed' AND state <= 'failed');
END $$;

-- Enqueues the callbacks that are due. Returns whether anything happened.
CREATE FUNCTION dbqueue.settle_batch(p_id bigint) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    now timestamptz := clock_timestamp();
    members record := dbqueue.batch_members(p_id);
    batch dbqueue.batches;
    closing boolean := NOT members.pending AND NOT members.failed;
    callback jsonb;
BEGIN
    -- The condition is checked again under the lock, so each stamp is set by one worker only.
    SELECT * INTO batch FROM dbqueue.batches
    WHERE id = p_id AND coalesce(closed_at, 'infinity') = 'infinity'
      AND (closing OR members.failed AND failed_at IS NULL OR NOT members.pending AND finished_at IS NULL)
    FOR UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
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
    UPDATE dbqueue.dependencies SET check_at = 'epoch' WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM dbqueue.dependencies
        WHERE closing AND parent_batch_id = p_id FOR UPDATE SKIP LOCKED));
    RETURN true;
END $$;
