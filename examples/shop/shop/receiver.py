"""A stand-in for the sellers' servers. It notes what arrives, and how much at once."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from fastapi import FastAPI

api = FastAPI()


@dataclass
class Inbox:
    orders: list[int] = field(default_factory=list)
    at_once: int = 0
    most_at_once: int = 0


inboxes: defaultdict[int, Inbox] = defaultdict(Inbox)


@api.post("/accounts/{account_id}")
async def receive(account_id: int, event: dict[str, Any]) -> None:
    inbox = inboxes[account_id]
    inbox.at_once += 1
    inbox.most_at_once = max(inbox.most_at_once, inbox.at_once)
    await asyncio.sleep(0.05)  # a real server takes its time
    inbox.at_once -= 1
    inbox.orders.append(event["order_id"])


@api.get("/")
async def show() -> dict[int, Inbox]:
    return inboxes
