-- Deletes a chunk of old history. A parent stays while a child may still ask for its result.
CREATE FUNCTION dbqueue.prune_history(p_keep interval, p_limit integer) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    cutoff timestamptz := clock_timestamp() - p_keep;
    pruned bigint[];
    succeeded bigint[];
BEGIN
    WITH job AS (
        DELETE FROM dbqueue.finished_jobs WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM dbqueue.finished_jobs AS parent
            WHERE finished_at < cutoff AND (result IS NULL OR NOT EXISTS (
                SELECT FROM dbqueue.dependencies AS edge WHERE edge.parent_id = parent.id
                  AND EXISTS (SELECT FROM dbqueue.jobs WHERE id = edge.job_id OFFSET 0)))
            ORDER BY finished_at LIMIT p_limit FOR UPDATE SKIP LOCKED))
        RETURNING id, state, result IS NOT NULL AS had_result
    )
    -- The receipt of a negative id says that the job had a result, which is gone.
    SELECT array_agg(id),
           array_agg(id) FILTER (WHERE state = 'succeeded') || array_agg(-id) FILTER (WHERE had_result)
    INTO pruned, succeeded FROM job;
    IF pruned IS NOT NULL THEN
        PERFORM dbqueue.leave_receipts(succeeded), dbqueue.forget_jobs(pruned);
    END IF;
    RETURN coalesce(cardinality(pruned), 0);
END $$;

-- Deletes a chunk of old failures. A batch first gets to report its member's failure, and is then
-- marked as cancelled, or it would count as a success once that member is gone.
CREATE FUNCTION dbqueue.prune_failed(p_keep interval, p_limit integer) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    cutoff timestamptz := clock_timestamp() - p_keep;
    pruned bigint[] := ARRAY(
        SELECT id FROM dbqueue.jobs AS job WHERE state = 'failed' AND failed_at < cutoff
          AND (batch_id IS NULL OR (SELECT failed_at IS NOT NULL FROM dbqueue.batches
                                    WHERE id = job.batch_id FOR NO KEY UPDATE SKIP LOCKED))
        LIMIT p_limit FOR UPDATE SKIP LOCKED);
BEGIN
    WITH job AS (DELETE FROM dbqueue.jobs WHERE id = ANY (pruned) RETURNING batch_id)
    UPDATE dbqueue.batches SET cancelled_at = clock_timestamp()
    WHERE id = ANY (ARRAY(SELECT batch_id FROM job)) AND cancelled_at IS NULL;
    PERFORM dbqueue.forget_jobs(pruned), dbqueue.announce_ends(pruned);
    RETURN cardinality(pruned);
END $$;

-- Folds the receipts of one block into a single row. Returns whether there was one to fold.
CREATE FUNCTION dbqueue.merge_receipts() RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    chosen bigint := (SELECT block FROM dbqueue.receipts WHERE NOT merged ORDER BY merged, block LIMIT 1);
BEGIN
    WITH parts AS (
        DELETE FROM dbqueue.receipts WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM dbqueue.receipts
            WHERE merged = ANY ('{f,t}') AND block = chosen FOR UPDATE SKIP LOCKED))
        RETURNING ids
    )
    INSERT INTO dbqueue.receipts SELECT chosen, true, range_agg(ids) FROM parts HAVING count(*) > 0;
    RETURN FOUND;
END $$;

-- Deletes a chunk of each kind of small leftover. Returns the size of the largest chunk.
CREATE FUNCTION dbqueue.prune_leftovers(p_keep interval, p_limit integer) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    now timestamptz := clock_timestamp();
    largest bigint;
BEGIN
    WITH waiters AS (
        DELETE FROM dbqueue.waiters WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM dbqueue.waiters WHERE job_id > 0 AND expires_at < now
            LIMIT p_limit FOR UPDATE SKIP LOCKED)) RETURNING 1
    ), minutes AS (
        DELETE FROM dbqueue.throughput WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM dbqueue.throughput WHERE minute < now - interval '2 days'
            LIMIT p_limit FOR UPDATE SKIP LOCKED)) RETURNING 1
    ), batches AS (
        -- At least a week, since a child may yet be enqueued after one.
        DELETE FROM dbqueue.batches WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM dbqueue.batches WHERE closed_at < now - greatest(p_keep, '7 days')
            LIMIT p_limit FOR UPDATE SKIP LOCKED)) RETURNING 1
    )
    SELECT greatest((SELECT count(*) FROM waiters), (SELECT count(*) FROM minutes),
                    (SELECT count(*) FROM batches)) INTO largest;
    RETURN largest;
END $$;
