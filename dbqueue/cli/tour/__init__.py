"""What `dbqueue demo` shows: a small shop's jobs, and the scenes in which they run."""
