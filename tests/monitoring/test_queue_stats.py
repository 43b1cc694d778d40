def test_the_view_counts_what_is_due_with_no_worker_to_promote_it(sql):
    assert sql("SELECT * FROM dbqueue.queue_stats") == []
    sql("""
        INSERT INTO dbqueue.jobs (name, queue, state, run_at)
        SELECT 'a', queue, state, now() + minutes * interval '1 minute' FROM (VALUES
            ('mail', 'ready', -1), ('mail', 'scheduled', -10), ('mail', 'scheduled', 60),
            ('mail', 'running', -99), ('mail', 'failed', -99), ('mail', 'blocked', -99),
            ('busy', 'running', -99), ('later', 'scheduled', 60)
        ) AS jobs (queue, state, minutes)
    """)
    sql("INSERT INTO dbqueue.paused_queues (queue) VALUES ('held')")
    assert sql("""
        SELECT queue, due, running, floor(oldest_age / 60), paused
        FROM dbqueue.queue_stats ORDER BY queue
    """) == [("busy", 0, 1, 0, False), ("held", 0, 0, 0, True), ("mail", 2, 1, 10, False)]
