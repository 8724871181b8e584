"""The example service, under uvicorn with two workers."""

import asyncio
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

httpx = pytest.importorskip("httpx")
pytest.importorskip("fastapi")
pytest.importorskip("uvicorn")

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


@pytest.fixture
def address(url):
    command = [sys.executable, "-m", "uvicorn", "service:app", "--workers", "2", "--no-access-log"]
    command += ["--host", "127.0.0.1", "--port", "0", "--timeout-worker-healthcheck", "120"]
    environment = {**os.environ, "CASSORM_URL": url}
    with subprocess.Popen(
        command, cwd=EXAMPLES, env=environment, stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            log = ""
            while log.count("startup complete") < 2:
                log += (line := server.stderr.readline())
                assert line and "Traceback" not in line, log
            yield re.search(r"http://127\.0\.0\.1:\d+", log)[0]
        finally:
            server.terminate()
            rest = server.communicate(timeout=60)[1]
    assert "Traceback" not in rest, rest


async def test_sign_ups_transfers_and_pages(address):
    async with httpx.AsyncClient(base_url=address, timeout=60, trust_env=False) as client:
        emails = ["Ada@example.org"] * 3 + ["ada@example.org"] * 3 + [f"{n}@example.org" for n in range(4)]
        replies = await asyncio.gather(*(client.post("/accounts", json={"email": each}) for each in emails))
        assert sorted(reply.status_code for reply in replies) == [201] * 5 + [409] * 5

        source, target = (reply.json()["id"] for reply in replies[-2:])
        order = {"source": source, "target": target, "cents": 3000}
        replies = await asyncio.gather(*(client.put("/transfers/same", json=order) for _ in range(3)))
        assert [reply.status_code for reply in replies] == [200] * 3
        replies = await asyncio.gather(*(client.put(f"/transfers/{n}", json=order) for n in range(5)))
        assert sorted(reply.status_code for reply in replies) == [200] * 2 + [409] * 3
        assert (await client.put("/transfers/x", json=order | {"target": "nobody"})).status_code == 404

        pages = [(await client.get("/accounts", params={"size": 2})).json()]
        while cursor := pages[-1]["next"]:
            pages.append((await client.get("/accounts", params={"size": 2, "cursor": cursor})).json())
        assert [[(each["email"][0], each["cents"]) for each in page["items"]] for page in pages] == [
            [("0", 10_000), ("1", 10_000)],
            [("2", 1000), ("3", 19_000)],
            [("a", 10_000)],
        ]
        assert (await client.get("/accounts", params={"cursor": "junk"})).status_code == 422
