"""What the dashboard and the admin commands read. No query's cost grows with the tables."""

from dbqueue.store.reports.batches import BatchReport, batch, batches
from dbqueue.store.reports.depths import QueueReport, queue_names, queues, state_counts
from dbqueue.store.reports.failures import FailureGroup, Failures, failures
from dbqueue.store.reports.jobs import JobSummary, summaries
from dbqueue.store.reports.listing import Page, job_page
from dbqueue.store.reports.reader import Count, Reader
from dbqueue.store.reports.throughput import Interval, throughput
from dbqueue.store.reports.waiting import (
    MOST_RELATIVES,
    Obstacles,
    Relative,
    children,
    obstacles,
    parents,
)
from dbqueue.store.reports.workers import WorkerReport, job_names, workers

__all__ = [
    "MOST_RELATIVES",
    "BatchReport",
    "Count",
    "FailureGroup",
    "Failures",
    "Interval",
    "JobSummary",
    "Obstacles",
    "Page",
    "QueueReport",
    "Reader",
    "Relative",
    "WorkerReport",
    "batch",
    "batches",
    "children",
    "failures",
    "job_names",
    "job_page",
    "obstacles",
    "parents",
    "queue_names",
    "queues",
    "state_counts",
    "summaries",
    "throughput",
    "workers",
]
