DROP TRIGGER complete_plain_insert ON dbqueue.jobs;
DROP TRIGGER wake_workers ON dbqueue.jobs;
DROP FUNCTION
    dbqueue.complete_plain_insert, dbqueue.wake_workers, dbqueue.due_at, dbqueue.waiting_state,
    dbqueue.insert_jobs, dbqueue.hold_twin, dbqueue.insert_unique_jobs, dbqueue.ready_queues,
    dbqueue.front, dbqueue.front_of, dbqueue.lock_next_jobs, dbqueue.claim_jobs,
    dbqueue.promote_due_jobs, dbqueue.is_watched, dbqueue.forget_jobs, dbqueue.leave_receipts,
    dbqueue.state_of, dbqueue.finish_if_owned, dbqueue.with_error, dbqueue.retire_jobs,
    dbqueue.save_if_owned, dbqueue.release_jobs, dbqueue.remove_worker,
    dbqueue.rescue_from_silent_workers, dbqueue.room, dbqueue.line, dbqueue.admit_if_owned,
    dbqueue.advance_line, dbqueue.advance_lines, dbqueue.announce_ends,
    dbqueue.resolve_dependencies, dbqueue.batch_members, dbqueue.settle_batch, dbqueue.cancel_jobs,
    dbqueue.delete_jobs, dbqueue.retry_jobs, dbqueue.prune_history, dbqueue.prune_failed,
    dbqueue.merge_receipts, dbqueue.prune_leftovers;
DROP VIEW
    dbqueue.queue_stats;
DROP TABLE
    dbqueue.jobs, dbqueue.finished_jobs, dbqueue.receipts, dbqueue.workers, dbqueue.paused_queues,
    dbqueue.limits, dbqueue.rate_starts, dbqueue.schedules, dbqueue.batches, dbqueue.dependencies,
    dbqueue.waiters, dbqueue.progress, dbqueue.checkpoints, dbqueue.throughput;
DROP TYPE
    dbqueue.new_job, dbqueue.place, dbqueue.outcome;
