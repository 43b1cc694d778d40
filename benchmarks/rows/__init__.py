"""Every row that the benchmark can print, in groups."""

from benchmarks import csv_import, dashboard
from benchmarks.rows import bad_days, basics, features, outside, wide

GROUPS = {
    "main": [*basics.ROWS, *bad_days.ROWS, *features.ROWS],
    "peers": outside.PEERS,
    "wide": wide.ROWS,
    "dashboard": dashboard.ROWS,
    "import": csv_import.ROWS,
    "soak": outside.SOAK,
}
