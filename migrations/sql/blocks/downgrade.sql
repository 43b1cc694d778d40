DO $dbqueue_downgrade$
BEGIN
    IF EXISTS (SELECT FROM {versions} WHERE version_num > {revision}) THEN
        RAISE 'A newer release of dbqueue migrated this schema. Downgrade with that release.';
    END IF;
    IF EXISTS (SELECT FROM {versions} WHERE version_num = {revision}) THEN
        {step};
        DELETE FROM {versions};
        INSERT INTO {versions} SELECT {previous} WHERE {previous} IS NOT NULL;
    END IF;
END
$dbqueue_downgrade$
