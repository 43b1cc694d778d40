"""The dashboard, to mount in your own web app. `authorize(request)` says who may come in."""

from dbqueue.errors import SetupError

try:
    import jinja2  # noqa: F401
    import uvicorn  # noqa: F401

    from dbqueue.web.mounts import django_view, wsgi
    from dbqueue.web.site import asgi
except ModuleNotFoundError as error:
    raise SetupError(
        f"The dashboard needs {error.name}. Install it with `pip install 'dbqueue[web]'`."
    ) from None

__all__ = ["asgi", "django_view", "wsgi"]
