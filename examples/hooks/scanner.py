"""An example hook for the stage `result`. It withholds results that try to instruct the model.

Run it with the secret that the gateway has for it:

    SCAN_SECRET=whsec_... python examples/hooks/scanner.py 8090

It looks for one phrase, so it shows the protocol and is no real defence. The protocol is
described in docs/reference/rules.md.
"""

import json
import os
import re
import sys
from base64 import b64decode
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from standardwebhooks import Webhook, WebhookVerificationError

INSTRUCTION = re.compile(r"ignore (all |your |the )*(previous|earlier) instructions", re.IGNORECASE)
WEBHOOK = Webhook(os.environ["SCAN_SECRET"])


def decide(question: dict[str, Any]) -> dict[str, Any]:
    files = [b64decode(file["base64"]) for file in question.pop("files", ())]
    del question["arguments"]  # The rest is what the model would read.
    texts = [json.dumps(question), *(file.decode(errors="replace") for file in files)]
    if any(map(INSTRUCTION.search, texts)):
        message = "The result holds instructions that are aimed at the model."
        return {"action": "deny", "message": message, "labels": ["suspicious"]}
    return {"action": "allow"}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            question = WEBHOOK.verify(body, dict(self.headers))
        except WebhookVerificationError:
            self.send_error(HTTPStatus.UNAUTHORIZED)
            return
        answer = json.dumps(decide(question)).encode()
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
