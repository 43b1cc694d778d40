"""The shop's API. Each request is one transaction, for its rows and its jobs alike."""

import os
import secrets
import tempfile
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

from fastapi import Body, Depends, FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse, RedirectResponse
from fastapi.security import HTTPBasic, HTTPBasicCredentials
from sqlalchemy.exc import IntegrityError, NoResultFound
from sqlalchemy.orm import Session

import dbqueue
from shop import members
from shop.csv_import import import_products
from shop.jobs import app
from shop.models import Account, Order, User, engine
from shop.webhooks import announce

STAFF_TOKEN = secrets.token_urlsafe()  # a login lasts as long as this process


def transaction() -> Iterator[Session]:
    with Session(engine()) as session, session.begin():
        yield session


def staff_only(login: Annotated[HTTPBasicCredentials, Depends(HTTPBasic())]) -> None:
    password = os.environ.get("SHOP_STAFF_PASSWORD")
    if not password or not secrets.compare_digest(login.password.encode(), password.encode()):
        raise HTTPException(401, headers={"WWW-Authenticate": "Basic"})


def is_staff(request: Request) -> bool:
    return secrets.compare_digest(request.cookies.get("staff", "").encode(), STAFF_TOKEN.encode())


async def saved_upload(request: Request) -> Path:
    """Workers read the file, so SHOP_UPLOADS has to be a folder that they can see."""
    folder = os.environ.get("SHOP_UPLOADS")
    with tempfile.NamedTemporaryFile(suffix=".csv", dir=folder, delete=False) as file:
        async for part in request.stream():
            file.write(part)
    return Path(file.name)


# With this scope the commit comes before the response.
Db = Annotated[Session, Depends(transaction, scope="function")]
Text = Annotated[str, Body(embed=True)]
Id = Annotated[int, Body()]

api = FastAPI()
api.mount("/jobs", dbqueue.web.asgi(app, authorize=is_staff))
api.add_exception_handler(NoResultFound, lambda *_: JSONResponse({"detail": "Not Found"}, 404))
api.add_exception_handler(IntegrityError, lambda *_: JSONResponse({"detail": "Conflict"}, 409))


@api.get("/staff", dependencies=[Depends(staff_only)])
def log_in() -> RedirectResponse:
    response = RedirectResponse("/jobs/")
    response.set_cookie("staff", STAFF_TOKEN, httponly=True, samesite="strict")
    return response


@api.post("/accounts")
def open_account(session: Db, name: Text) -> int:
    session.add(account := Account(name=name))
    session.flush()
    return account.id


@api.post("/users")
def sign_up(session: Db, email: Text) -> int:
    return members.sign_up(session, email).id


@api.delete("/users/{id}/reminder")
def opt_out(session: Db, id: int) -> None:
    members.cancel_reminder(session, session.get_one(User, id))


@api.post("/orders")
def place_order(session: Db, user_id: Id, account_id: Id, total: Annotated[Decimal, Body()]) -> int:
    members.postpone_reminder(session, session.get_one(User, user_id))
    session.add(order := Order(user_id=user_id, account_id=account_id, total=total))
    announce.enqueue(session, order)
    return order.id


@api.post("/imports", dependencies=[Depends(staff_only)])
def start_import(session: Db, path: Annotated[Path, Depends(saved_upload)]) -> int:
    return import_products.enqueue(session, path).id


@api.get("/imports/{id}", dependencies=[Depends(staff_only)])
def show_import(session: Db, id: int) -> dict[str, Any]:
    for job in app.jobs(session, id=id, name=import_products):
        return {
            "state": job.state,
            "progress": job.progress and job.progress._asdict(),
            "errors": [error.message for error in job.errors],
        }
    raise HTTPException(404)
