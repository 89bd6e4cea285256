"""A real server on a free port, and ways to wait for it."""

import asyncio
import threading
import time
from contextlib import contextmanager
from functools import cache

import aiohttp

from multiplayer_wan import WorldModel
from multiplayer_wan.play.client import Client
from multiplayer_wan.play.server import Server
from multiplayer_wan.play.server.gate import Gate
from multiplayer_wan.play.server.match_loop import Rules

PATIENCE = 90  # seconds; only a broken server takes so long


@cache
def arena():
    return WorldModel.from_pretrained("arena-small", device="cpu")


@contextmanager
def serving(model=None, host="127.0.0.1", names=(), **rules):
    """The server runs on a thread of its own. Whatever fails there fails the test."""
    server = Server(model or arena(), Rules(**rules), Gate(host, 0, names))
    server.link = f"http://127.0.0.1:{server.gate.port}{server.gate.root}"
    stop, failures = threading.Event(), []

    async def run():
        asyncio.get_running_loop().set_exception_handler(lambda _, context: failures.append(context))
        try:
            async with server.running():
                while not stop.is_set():
                    await asyncio.sleep(0.02)
        except Exception as error:
            failures.append(error)

    (thread := threading.Thread(target=asyncio.run, args=[run()])).start()
    try:
        yield server
    finally:
        stop.set()
        thread.join()
        assert not failures


def visit(server, script):
    """Runs `script(join)`. `await join(name, **hello)` gives a client, and `join.session` makes plain requests."""

    async def run():
        async with asyncio.timeout(PATIENCE), aiohttp.ClientSession() as session:

            def join(name, **hello):
                return Client.join(session, server.link, name, **hello)

            join.session = session
            return await script(join)

    return asyncio.run(run())


async def room_where(client, condition):
    while not condition(client.letters["room"]):
        await client.receive()
    return client.letters["room"]


async def frame_where(client, condition):
    while not condition((packet := await client.frame()).facts):
        pass
    return packet


def wait_until(condition, pause=time.sleep):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        pause(0.05)
    return result
