"""One attempt at one job: the same path for `def` and `async def`, in workers and in tests."""
