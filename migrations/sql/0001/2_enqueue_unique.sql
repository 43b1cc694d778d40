CREATE FUNCTION dbqueue.raise_row_id(p_row_id tid) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RAISE no_data_found USING MESSAGE = coalesce(p_row_id::text, '');
END $$;

-- Waits for whoever is writing this key, and returns where its job is, if there is one. An upsert
-- finds the row, and is broken off before it updates: it leaves no lock, and for SERIALIZABLE it is
-- neither a read nor a write.
CREATE FUNCTION dbqueue.probe_key(p_key text) RETURNS tid LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO dbqueue.jobs AS twin (name, state, unique_key) VALUES ('', 'ready', p_key)
    ON CONFLICT (unique_key) WHERE unique_key IS NOT NULL
    DO UPDATE SET name = twin.name WHERE dbqueue.raise_row_id(twin.ctid);
    PERFORM dbqueue.raise_row_id(NULL);
EXCEPTION WHEN no_data_found THEN
    RETURN nullif(SQLERRM, '');
END $$;

-- Holds a unique job's waiting twin, so that it cannot start before the caller commits. Returns its
-- id, or null if it has just started or moved.
CREATE FUNCTION dbqueue.hold_twin(job dbqueue.new_job) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    row_id tid;
    twin record;
    due timestamptz;
BEGIN
    IF current_setting('transaction_isolation') = 'serializable' THEN
        -- A read of the index would make callers with different keys abort each other.
        row_id := dbqueue.probe_key(job.unique_key);
    ELSE
        SELECT ctid INTO row_id FROM dbqueue.jobs WHERE unique_key = job.unique_key;
    END IF;
    IF job.replace IS NOT TRUE THEN
        SELECT id, unique_key INTO twin FROM dbqueue.jobs WHERE ctid = row_id FOR KEY SHARE;
        RETURN CASE WHEN twin.unique_key = job.unique_key THEN twin.id END;
    END IF;
    SELECT ctid AS row_id, id, unique_key, state, run_at, enqueued_at INTO twin
    FROM dbqueue.jobs WHERE ctid = row_id FOR NO KEY UPDATE;
    IF twin.unique_key IS DISTINCT FROM job.unique_key THEN
        RETURN NULL;
    END IF;

    due := least(dbqueue.due_at(job, clock_timestamp()),
                 twin.enqueued_at + make_interval(secs => job.max_wait));
    -- A twin that is running still has its key only while it awaits admission: take it back.
    UPDATE dbqueue.jobs
    SET args = job.args::json, meta = job.meta::json, tags = job.tags, about = job.about,
        concurrency_key = job.concurrency_key, rate_key = job.rate_key, run_at = due,
        state = dbqueue.waiting_state(due), blocked_by = NULL,
        attempts = attempts - (claim IS NOT NULL)::integer, claim = NULL
    WHERE ctid = twin.row_id;
    -- NOTIFY serialises commits, and a job that is only put off is no news to workers.
    IF due < clock_timestamp() + interval '2 seconds'
       AND (due < twin.run_at OR twin.state IN ('running', 'blocked')) THEN
        PERFORM pg_notify('dbqueue.jobs', 'all:');
    END IF;
    RETURN twin.id;
END $$;

CREATE FUNCTION dbqueue.insert_or_hold_twins(
    p_jobs dbqueue.new_job[], OUT ids bigint[], OUT duplicates boolean[]
) LANGUAGE plpgsql AS $$
DECLARE
    job dbqueue.new_job;
    inserted bigint;
    twin bigint;
BEGIN
    FOREACH job IN ARRAY p_jobs LOOP
        LOOP  -- goes round when the twin starts between the two statements
            SELECT dbqueue.insert_jobs(ARRAY[job]) INTO inserted;
            twin := CASE WHEN inserted IS NULL THEN dbqueue.hold_twin(job) END;
            EXIT WHEN coalesce(inserted, twin) IS NOT NULL;
        END LOOP;
        ids := ids || coalesce(inserted, twin);
        duplicates := duplicates || (twin IS NOT NULL);
    END LOOP;
END $$;

-- For each job its id, and whether that is a twin's. The caller's transaction must survive, so a
-- job whose twin cannot be seen or waited for goes in without its key: better extra than lost.
CREATE FUNCTION dbqueue.insert_unique_jobs(p_jobs dbqueue.new_job[])
RETURNS TABLE (job_id bigint, duplicate boolean) LANGUAGE plpgsql AS $$
DECLARE
    several boolean := cardinality(p_jobs) > 1;
    half integer := cardinality(p_jobs) / 2;
    job dbqueue.new_job;
    placed record;
BEGIN
    FOR attempt IN 1..3 LOOP
        BEGIN
            IF attempt > 1 THEN  -- after a deadlock: hold no key until the other side is through
                PERFORM dbqueue.probe_key(unique_key) FROM unnest(p_jobs) WHERE unique_key IS NOT NULL;
            END IF;
            placed := dbqueue.insert_or_hold_twins(p_jobs);
            RETURN QUERY SELECT * FROM unnest(placed.ids, placed.duplicates);
            RETURN;
        EXCEPTION
            WHEN deadlock_detected THEN
                EXIT WHEN NOT several;
            WHEN lock_not_available THEN
                EXIT;
            WHEN serialization_failure THEN
                EXIT WHEN NOT several;
                -- By halves, so that only the jobs at fault lose their keys.
                RETURN QUERY SELECT * FROM dbqueue.insert_unique_jobs(p_jobs[:half]);
                RETURN QUERY SELECT * FROM dbqueue.insert_unique_jobs(p_jobs[half + 1:]);
                RETURN;
        END;
    END LOOP;
    FOREACH job IN ARRAY p_jobs LOOP
        job.unique_key := NULL;
        RETURN QUERY SELECT dbqueue.insert_jobs(ARRAY[job]), false;
    END LOOP;
END $$;
