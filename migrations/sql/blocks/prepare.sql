DO $dbqueue_prepare$
BEGIN
    -- Migrators take turns. A transaction's lock also holds through a pooler.
    PERFORM pg_advisory_xact_lock(hashtextextended('dbqueue migrate', 0));

    -- IF NOT EXISTS would demand the right to create what is already there.
    IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = {schema_name}) THEN
        CREATE SCHEMA {schema};
        COMMENT ON SCHEMA {schema} IS 'Created by dbqueue';
    END IF;
    IF NOT EXISTS (
        SELECT FROM pg_tables WHERE schemaname = {schema_name} AND tablename = {versions_name}
    ) THEN
        CREATE TABLE {versions} (version_num varchar(32) PRIMARY KEY);
    END IF;
END
$dbqueue_prepare$
