"""The encodings in which a secret is found, and the cuts across which it is found."""

import asyncio
import html
import json
import random
import time
from base64 import b64encode, urlsafe_b64encode
from dataclasses import make_dataclass
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from connectors.redaction import Redactor

SECRET = "Zq8/kP3+vT7x&Lm2 w=="
SECRETS = [SECRET, 'a\\nb%41"&lt;c?>~~', "口令-😀-zebra9", "0123456789abcdef0123"]
ESCAPES = [
    lambda text: quote(text, safe=""),
    lambda text: "".join(f"%{byte:02x}" for byte in text.encode()),
    lambda text: json.dumps(text)[1:-1].replace("/", r"\/").replace("+", r"\u002B"),
    lambda text: json.dumps(text)[1:-1].replace("&", r"\u0026"),
    lambda text: html.escape(text).replace("/", "&#x2F;").replace("+", "&plus;"),
    lambda text: "".join(f"&#{ord(character)};" for character in text),
]
SPELLINGS = [
    str,
    quote_plus,
    lambda text: text.encode().hex(),
    lambda text: text.encode().hex().upper(),
    lambda text: b64encode(text.encode()).decode(),
]
seeded = settings(derandomize=True, max_examples=150, deadline=None, database=None)


@st.composite
def echoes(draw, depth=3):
    secret, spelling = draw(st.sampled_from(SECRETS)), draw(st.sampled_from(SPELLINGS))
    text = spelling(secret)
    for escape in draw(st.lists(st.sampled_from(ESCAPES), max_size=depth)):
        text = escape(text)
    return secret, spelling, text


@seeded
@given(echoes())
def test_a_secret_is_found_under_any_mix_of_escapes(echo):
    secret, _, text = echo
    redacted = Redactor([secret]).result({text: f"a%20b\\n ({text}) &amp;"})
    assert redacted == {"[secret]": "a%20b\\n ([secret]) &amp;"}


@pytest.mark.parametrize("encode", [b64encode, urlsafe_b64encode])
@pytest.mark.parametrize("before", ["", "a", "ab"])
@pytest.mark.parametrize("secret", SECRETS)
def test_a_secret_is_found_inside_longer_base64(encode, before, secret):
    text = quote(encode(f"{before}{secret}cd".encode()))
    assert len(Redactor([secret])(text).replace("[secret]", "")) <= 14


def test_a_secret_is_found_in_values_of_other_types():
    row = make_dataclass("Row", ["token"])(SECRET)
    data = {"pair": (1, SECRET), "row": row, "set": {SECRET}}
    assert Redactor([SECRET]).result(data) == {
        "pair": [1, "[secret]"],
        "row": {"token": "[secret]"},
        "set": ["[secret]"],
    }


def test_a_token_that_was_entered_with_its_scheme_is_found_alone():
    assert Redactor([f"Token {SECRET}"]).result(f"No {SECRET}") == "No [secret]"


def streamed(secret, chunks):
    redact = Redactor([secret])
    redactor = redact.across_chunks()
    for chunk in chunks:
        redactor.add(redact.chunk(chunk))
    return redactor


@seeded
@given(echoes(depth=2), st.integers(1, 40))
def test_a_secret_is_found_however_a_stream_cuts_it(echo, size):
    secret, spelling, text = echo
    text = f"({text})"
    pieces = [text[start : start + size] for start in range(0, len(text), size)]

    def chunks():
        return [one for piece in pieces for one in ({"text": piece}, {"type": "ping"})]

    live = streamed(secret, chunks())
    live.end(broken=False)
    for redacted in (live.ready, Redactor([secret]).result(chunks())):
        joined = "".join(chunk.get("text", "") for chunk in redacted)
        assert (len(redacted), joined.count("[secret]")) == (2 * len(pieces), 1)
        # Two characters at the start of Base64 or hex may be left, and Base64's last and padding.
        left = 0 if spelling in (str, quote_plus) else len(text) // 4
        assert len(joined) <= len("([secret])") + left


def test_a_piece_of_a_secret_that_was_read_as_a_number_is_found():
    assert Redactor([SECRET]).result(["Zq", 8, SECRET[3:], 5]) == ["[secret]", "", "", 5]


def test_only_a_chunk_that_may_start_a_secret_waits():
    chunks = ["plain", {"model": "v5", "text": "Zq8 no"}, "a Zq"]
    assert list(streamed(SECRET, chunks).ready) == chunks[:2]
    assert list(streamed(SECRET, [*chunks, "x"]).ready) == [*chunks, "x"]
    assert len(streamed(SECRET, [{"role": "Z"}, *[{"text": "a"}] * 32]).ready) == 33


def kept(secret, content, size):
    async def frames():
        for start in range(0, len(content), size):
            yield content[start : start + size]

    async def read():
        return [frame async for frame in Redactor([secret]).file(frames())]

    return asyncio.run(read())


@pytest.mark.parametrize("size", [1001, 70_001])
@pytest.mark.parametrize(
    ("secret", "line", "charset"),
    [
        (SECRET, f"{quote(SECRET)},", "utf-8"),
        (SECRET, f"{quote(SECRET)},", "utf-16-le"),
        ("admin", "pwd=admin,", "utf-8"),
    ],
)
def test_a_file_is_redacted_a_frame_at_a_time(secret, line, charset, size):
    frames = kept(secret, (line * 20_000).encode(charset), size)
    text = b"".join(frames).decode(charset).replace("*", "").replace("pwd=", "")
    assert set(text.split(",")) == {"[secret]", ""}
    assert (text.count(","), max(map(len, frames)) < 200_000) == (20_000, True)


@pytest.mark.parametrize("charset", ["utf-16-le", "utf-16-be"])
def test_a_secret_that_is_not_ascii_is_found_in_a_utf_16_file(charset):
    text = b"".join(kept("口令-zebra9", "(口令-zebra9)".encode(charset), 3)).decode(charset)
    assert set(text) & set("(口令-zebra9)") == set("()")


def test_a_binary_file_keeps_its_length_and_its_other_bytes():
    noise = random.Random(1).randbytes(200_000)
    redacted = b"".join(kept(SECRET, noise + SECRET.encode() + noise, 4096))
    assert redacted == noise + b"[secret]".ljust(len(SECRET), b"*") + noise


@pytest.mark.parametrize("unit", ["\\", "%25", "&amp;", "%5A", SECRET[:-1], SECRET])
def test_a_reply_full_of_escapes_takes_linear_time(unit):
    began = time.process_time()
    assert Redactor([SECRET]).result(unit * (300_000 // len(unit)) + SECRET).endswith("[secret]")
    assert time.process_time() - began < 2
