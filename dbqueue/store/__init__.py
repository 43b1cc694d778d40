"""The tables and every SQL statement, a file per subject."""
