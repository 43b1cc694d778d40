"""Importing a CSV file of any size: every row exactly once, however often the worker is killed."""

import csv
from collections.abc import Iterator
from decimal import Decimal, InvalidOperation
from io import TextIOWrapper
from itertools import islice
from pathlib import Path
from typing import TextIO

from sqlalchemy import insert

import dbqueue
from shop.jobs import app
from shop.models import Product

ROWS_A_PAGE = 2000
COLUMNS = ("sku", "name", "price")


@app.job(queue="bulk", discard_on=(UnicodeDecodeError, csv.Error))
def import_products(path: Path) -> None:
    job = dbqueue.current()
    size = path.stat().st_size
    with path.open("rb") as file, TextIOWrapper(file, encoding="utf-8-sig", newline="") as text:
        rows = _products(text)
        pages = iter(lambda: list(islice(rows, ROWS_A_PAGE)), [])
        # Each page commits with its position, and a later attempt skips the pages that are done.
        for page in job.iterate("pages", pages, chunk=1):
            job.session.execute(insert(Product), page)
            job.progress(file.tell(), size, "bytes read")


def _products(file: TextIO) -> Iterator[dict[str, object]]:
    reader = csv.DictReader(file, restval="")
    reader.fieldnames = [name.strip().lower() for name in reader.fieldnames or ()]
    if not set(COLUMNS) <= set(reader.fieldnames):
        raise dbqueue.Discard(f"The first line must name the columns {', '.join(COLUMNS)}.")
    for row in reader:
        try:
            price = Decimal(row["price"])
        except InvalidOperation:
            raise dbqueue.Discard(f"The price in line {reader.line_num} is no number.") from None
        yield {"sku": row["sku"].strip(), "name": row["name"].strip(), "price": price}
