"""When a recurring job is due: by cron, by a phrase, or at a fixed interval."""

from dbqueue.recurrence.recurrence import Recurrence

__all__ = ["Recurrence"]
