DO $dbqueue_upgrade$
BEGIN
    IF NOT EXISTS (SELECT FROM {versions} WHERE version_num >= {revision}) THEN
        {step};
        DELETE FROM {versions};
        INSERT INTO {versions} VALUES ({revision});
    END IF;
END
$dbqueue_upgrade$
