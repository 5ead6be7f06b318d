"""A stdio server that prints each reply as the call's `prints` says, or dislikes a handshake.

In each piece of `prints`, REPLY is the reply, PRETTY is the same over several lines, REQUEST is the
request, and ID is its id. A number is a pause. The pieces are Latin-1, so they can hold any byte.
"""

import json
import os
import sys
import time

QUIRK = os.environ.get("QUIRK")


def say(text):
    sys.stdout.buffer.write(text.encode("latin-1"))
    sys.stdout.flush()


def reply(request, **outcome):
    return {"jsonrpc": "2.0", "id": request["id"]} | outcome


def handshake(request):
    params = request["params"]
    refusal = {"code": -32602, "message": "Unsupported."}
    if request["method"] == "server/discover":
        if QUIRK not in ("stateless only", "exits on initialize", "error without id"):
            sys.exit(1)
        return reply(request, result={"supportedVersions": ["2026-07-28"]})
    if QUIRK == "exits on initialize" or (
        QUIRK == "exits on elicitation" and params["capabilities"]
    ):
        sys.exit(1)
    if QUIRK == "error without id":
        return reply(request, id=None, error=refusal)
    if QUIRK == "stateless only" or (
        QUIRK == "oldest only" and params["protocolVersion"] != "2024-11-05"
    ):
        return reply(request, error=refusal)
    return reply(
        request, result={"protocolVersion": "2024-10-07" if QUIRK == "draft" else "2024-11-05"}
    )


say("\xef\xbb\xbf\x1b[32m\xbb\xb6\xd3\xad {ready}\x1b[0m\nserver> " if QUIRK == "banner" else "")
for line in sys.stdin:
    request = json.loads(line)
    if request.get("method") in ("initialize", "server/discover"):
        say(json.dumps(handshake(request)) + "\n")
    elif request.get("method") == "tools/call":
        right = reply(request, result={"content": [{"type": "text", "text": 'a "}{" b'}]})
        for piece in request["params"]["arguments"].get("prints", ["REPLY\n"]):
            if not isinstance(piece, str):
                time.sleep(piece)
                continue
            piece = piece.replace("ID", str(request["id"])).replace("REPLY", json.dumps(right))
            piece = piece.replace("PRETTY", json.dumps(right, indent=2))
            say(piece.replace("REQUEST", json.dumps(request | {"params": {}})))
    elif "method" not in request:
        say(line)
    else:
        say(json.dumps({"jsonrpc": "2.0", "id": None, "error": {"code": -32601}}) + "\n")
