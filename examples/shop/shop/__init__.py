"""A small shop that does its slow work in dbqueue jobs."""
