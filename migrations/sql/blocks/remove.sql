DO $dbqueue_remove$
BEGIN
    DROP TABLE {versions};
    IF EXISTS (
        SELECT FROM pg_namespace
        WHERE nspname = {schema_name} AND obj_description(oid, 'pg_namespace') = 'Created by dbqueue'
    ) THEN
        BEGIN
            DROP SCHEMA {schema};
        EXCEPTION WHEN dependent_objects_still_exist THEN
            NULL;  -- the host keeps something of its own there
        END;
    END IF;
END
$dbqueue_remove$
