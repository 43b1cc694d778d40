"""Running jobs: claiming, performing, completing, upkeep, and the supervisor over all that."""
