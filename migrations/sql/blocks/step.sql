DO $dbqueue_step$
DECLARE
    usual_lock_timeout text := current_setting('lock_timeout');
BEGIN
    -- DDL that waits for a lock blocks every enqueue behind it. So wait briefly, and often.
    FOR attempt IN 1..60 LOOP
        BEGIN
            SET LOCAL lock_timeout = '250ms';
            EXECUTE $dbqueue_change$
{change}
$dbqueue_change$;
            EXIT;
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            IF attempt = 60 THEN
                RAISE lock_not_available USING MESSAGE =
                    'Another transaction has been using dbqueue''s tables for a minute. '
                    'End it (see pg_stat_activity), and migrate again.';
            END IF;
            PERFORM pg_sleep(0.75);
        END;
    END LOOP;
    PERFORM set_config('lock_timeout', usual_lock_timeout, true);
END
$dbqueue_step$
