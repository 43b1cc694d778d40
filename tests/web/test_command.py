"""`dbqueue web`, as a real process."""

import re
import socket
import subprocess
import sys

import httpx
import pytest

from dbqueue.web.login import GUESSES_A_MINUTE


@pytest.fixture
def serve(project):
    """serve(...) gives the process, a client that is not logged in, and the token."""

    def serve(*flags, env=None):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        process = project.start("web", "--port", port, *flags, env=env)
        root = f"http://127.0.0.1:{port}"
        process.wait_for(root)
        client = httpx.Client(base_url=root, headers={"origin": root}, trust_env=False)
        return process, client, "".join(re.findall(r"#(\S+)", process.output))

    return serve


def test_it_needs_its_token_even_on_loopback_and_logs_it_nowhere(serve, sql):
    process, client, token = serve()
    assert client.get("/jobs/1").headers["location"] == "../login?next=jobs/1"
    assert client.get("/", headers={"host": "localhost"}).status_code == 303
    assert client.get("/static/%2e%2e/jobs").status_code == 404
    client.post("/change/queue", data={"verb": "pause", "queue": "mail"})
    assert sql("SELECT * FROM dbqueue.paused_queues") == []
    for wrong in ("", token[:-1], "ü"):
        assert client.post("/login", data={"secret": wrong}).status_code == 403

    answer = client.post("/login", data={"secret": f" {token}\n", "next": "jobs?state=failed"})
    assert answer.headers["location"] == "./jobs?state=failed"
    assert "HttpOnly" in answer.headers["set-cookie"] and token not in answer.headers["set-cookie"]
    assert client.get("/").status_code == 200

    cookie = answer.headers["set-cookie"].partition(";")[0]
    client.post("/logout")
    assert client.get("/", headers={"cookie": cookie}).status_code == 303
    assert (process.stop(), process.output.count(token)) == (0, 1)


def test_a_password_replaces_the_token_and_guessing_is_limited(serve):
    process, client, token = serve("--read-only", env={"DBQUEUE_PASSWORD": "open#sésame"})
    assert client.post("/login", data={"secret": "open#sésame"}).status_code == 303
    assert "Read-only" in client.get("/").text
    for _ in range(GUESSES_A_MINUTE):
        assert client.post("/login", data={"secret": "no"}).status_code == 403
    assert client.post("/login", data={"secret": "open#sésame"}).status_code == 429
    assert not token and "sésame" not in process.output


def test_a_port_in_use_gets_one_line(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = project.run("web", "--port", taken.getsockname()[1])
    [line] = done.stderr.splitlines()
    assert done.returncode == 1 and "--port" in line


def test_a_missing_extra_gets_one_line_that_names_it():
    script = "import sys; sys.modules['jinja2'] = None; from dbqueue.cli.main import main; main()"
    done = subprocess.run([sys.executable, "-c", script, "web"], capture_output=True, text=True)
    [line] = done.stderr.splitlines()
    assert done.returncode == 1 and "dbqueue[web]" in line
