"""Posting to the incoming webhooks of Slack, Feishu, DingTalk and WeCom, always as plain text."""

import hmac
import time
from base64 import b64encode
from contextlib import suppress
from typing import Any

from yarl import URL

from approvals.notifications.credentials import Credentials
from approvals.notifications.messages import Message
from connectors import webhooks
from connectors.base import SendError
from runtime import jsontext

_MAX_REPLY = 4096
# Feishu and DingTalk take about 20 kB of JSON, in which each quote of the text doubles.
_MAX_TEXT = 8000


async def slack(message: Message, credentials: Credentials) -> None:
    text = message.text(3000).removesuffix(message.link).rstrip()
    plain = {"type": "plain_text", "text": text, "emoji": False}
    link = {"type": "mrkdwn", "text": f"<{message.link}|Open in the console>", "verbatim": True}
    payload = {
        "text": message.title,
        "mrkdwn": False,
        "unfurl_links": False,
        "blocks": [{"type": "section", "text": part} for part in (plain, link)],
    }
    if (await _post(credentials.url, payload)).strip() != b"ok":
        raise SendError("its answer is not Slack's")


async def feishu(message: Message, credentials: Credentials) -> None:
    payload = {"msg_type": "text", "content": {"text": message.text(_MAX_TEXT)}}
    if credentials.secret:
        seconds = str(int(time.time()))
        payload |= {
            "timestamp": seconds,
            "sign": _signature(f"{seconds}\n{credentials.secret}", ""),
        }
    _raise_if_refused(await _post(credentials.url, payload), "code", "msg")


async def dingtalk(message: Message, credentials: Credentials) -> None:
    url = URL(credentials.url)
    if credentials.secret:
        ms = str(int(time.time() * 1000))
        url = url.update_query(
            timestamp=ms, sign=_signature(credentials.secret, f"{ms}\n{credentials.secret}")
        )
    payload = {"msgtype": "text", "text": {"content": message.text(_MAX_TEXT)}}
    _raise_if_refused(await _post(str(url), payload), "errcode", "errmsg")


async def wecom(message: Message, credentials: Credentials) -> None:
    payload = {"msgtype": "text", "text": {"content": message.text(2048)}}
    _raise_if_refused(await _post(credentials.url, payload), "errcode", "errmsg")


SENDERS = {"slack": slack, "feishu": feishu, "dingtalk": dingtalk, "wecom": wecom}


def _signature(key: str, text: str) -> str:
    return b64encode(hmac.digest(key.encode(), text.encode(), "sha256")).decode()


async def _post(url: str, payload: dict[str, Any]) -> bytes:
    headers = {"Content-Type": "application/json; charset=utf-8"}
    return await webhooks.post(url, headers=headers, body=jsontext.dumps(payload), read=_MAX_REPLY)


def _raise_if_refused(body: bytes, code: str, explanation: str) -> None:
    """These services report a refusal inside an HTTP 200."""
    reply = None
    with suppress(jsontext.BadJson):
        reply = jsontext.loads(body)
    if not isinstance(reply, dict) or code not in reply:
        raise SendError(f"its answer has no '{code}'")
    if reply[code] not in (0, "0"):
        raise SendError(f"it answered {reply[code]}: {reply.get(explanation, '')}")
