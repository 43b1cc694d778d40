DROP TRIGGER complete_plain_insert ON dbqueue.jobs;
DROP TRIGGER wake_workers ON dbqueue.jobs;
DROP FUNCTION
    dbqueue.complete_plain_insert, dbqueue.wake_workers, dbqueue.due_at, dbqueue.waiting_state,
    dbqueue.insert_jobs, dbqueue.raise_row_id, dbqueue.probe_key, dbqueue.hold_twin,
    dbqueue.insert_or_hold_twins, dbqueue.insert_unique_jobs, dbqueue.ready_queues,
    dbqueue.must_start, dbqueue.front, dbqueue.front_of, dbqueue.lock_next_jobs, dbqueue.claim_jobs,
    dbqueue.promote_due_jobs, dbqueue.is_watched, dbqueue.forget_jobs, dbqueue.leave_receipts,
    dbqueue.state_of, dbqueue.finish_if_owned, dbqueue.with_error, dbqueue.retire_jobs,
    dbqueue.save_if_owned, dbqueue.release_jobs, dbqueue.remove_worker,
    dbqueue.rescue_from_silent_workers, dbqueue.room, dbqueue.line, dbqueue.advance_line,
    dbqueue.advance_lines, dbqueue.lock_limits, dbqueue.shorten_window, dbqueue.count_starts,
    dbqueue.refund_starts, dbqueue.park_behind, dbqueue.admit_if_owned, dbqueue.receipt_of_batch,
    dbqueue.is_on_its_way, dbqueue.fate_of_job, dbqueue.fate_of_batch, dbqueue.announce_ends,
    dbqueue.stop_awaiting, dbqueue.edges_to, dbqueue.hurry_children, dbqueue.resolve_dependencies,
    dbqueue.open_batches, dbqueue.batch_members, dbqueue.settle_batch, dbqueue.cancel_jobs,
    dbqueue.delete_jobs, dbqueue.revive_jobs, dbqueue.retry_jobs, dbqueue.prune_history,
    dbqueue.prune_failed, dbqueue.merge_receipts, dbqueue.prune_leftovers;
DROP VIEW
    dbqueue.queue_stats;
DROP TABLE
    dbqueue.jobs, dbqueue.finished_jobs, dbqueue.receipts, dbqueue.workers, dbqueue.paused_queues,
    dbqueue.limits, dbqueue.rate_starts, dbqueue.schedules, dbqueue.batches, dbqueue.dependencies,
    dbqueue.waiters, dbqueue.progress, dbqueue.checkpoints, dbqueue.throughput,
    dbqueue.ended_parents;
DROP TYPE
    dbqueue.new_job, dbqueue.stretch, dbqueue.outcome;
