-- A queue swings between empty and huge faster than statistics follow, and a plan that was made for
-- an empty table is a hundred times slower on a full one. So each entry point pins its plans to
-- the indexes. A function's settings end with the call: the caller's transaction keeps its own.
DO $$
DECLARE
    name text;
BEGIN
    FOREACH name IN ARRAY ARRAY[
        'dbqueue.insert_unique_jobs', 'dbqueue.claim_jobs', 'dbqueue.promote_due_jobs',
        'dbqueue.finish_if_owned', 'dbqueue.save_if_owned', 'dbqueue.retire_jobs',
        'dbqueue.forget_jobs', 'dbqueue.state_of', 'dbqueue.release_jobs', 'dbqueue.admit_if_owned',
        'dbqueue.advance_lines', 'dbqueue.announce_ends', 'dbqueue.resolve_dependencies',
        'dbqueue.settle_batch', 'dbqueue.prune_history', 'dbqueue.prune_failed',
        'dbqueue.merge_receipts', 'dbqueue.prune_leftovers', 'dbqueue.cancel_jobs',
        'dbqueue.delete_jobs', 'dbqueue.retry_jobs'
    ] LOOP
        EXECUTE 'ALTER FUNCTION ' || name::regproc::oid::regprocedure || '
            SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
            SET jit = off SET plan_cache_mode = force_generic_plan';
    END LOOP;
END $$;
