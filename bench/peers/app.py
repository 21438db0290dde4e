"""The demo's /, /echo and /ws, as an ASGI application without a framework."""

import os


async def app(scope, receive, send):
    if scope["type"] == "http":
        await answer(send, await read(receive) if scope["path"] == "/echo" else b"Hello, World!")
    elif scope["type"] == "websocket":
        await count(receive, send)


async def read(receive):
    body = b""
    while True:
        event = await receive()
        body += event.get("body", b"")
        if not event.get("more_body"):
            return body


async def answer(send, body):
    headers = [
        (b"content-type", b"text/plain; charset=utf-8"),
        (b"content-length", b"%d" % len(body)),
    ]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})


async def count(receive, send):
    await receive()
    await send({"type": "websocket.accept"})
    messages = 0
    while (event := await receive())["type"] == "websocket.receive":
        messages += 1
        await send({"type": "websocket.send", "text": f"{messages} {os.getpid()} {event['text']}"})
