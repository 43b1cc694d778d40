"""The other queues: one adapter each, run in an environment of their own."""
