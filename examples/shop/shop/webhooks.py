"""Telling sellers of their orders, with at most two requests at once for each."""

import os
from functools import cache

import httpx

import dbqueue
from shop.jobs import app
from shop.models import Order


@cache
def client() -> httpx.AsyncClient:
    return httpx.AsyncClient(base_url=os.environ["SHOP_WEBHOOK_URL"], timeout=10)


@app.job(
    concurrency=dbqueue.Concurrency(2, key="{order.account_id}"),
    retry=dbqueue.Retry(attempts=8, wait=dbqueue.exponential),
)
async def announce(order: Order) -> None:
    # A request is not part of the transaction and may be repeated, so it carries the order's id.
    event = {"order_id": order.id, "total": str(order.total)}
    response = await client().post(f"/accounts/{order.account_id}", json=event)
    if response.status_code == httpx.codes.GONE:
        raise dbqueue.Discard("The seller no longer wants webhooks.")
    response.raise_for_status()
