"""A pipe does not wait for a message that Redis has lost."""

import asyncio

import pytest

from runtime import pipes
from tests.harness.event_loop import in_event_loop


@in_event_loop
async def test_a_pipe_closes_when_its_last_message_is_lost(gateway, monkeypatch):
    deliver = pipes.Pipe.deliver
    monkeypatch.setattr(pipes, "KEEP_ALIVE_S", 0.02)
    monkeypatch.setattr(
        pipes.Pipe, "deliver", lambda pipe, frame: frame.body == "lost" or deliver(pipe, frame)
    )

    async def echo(pipe):
        while True:
            await pipe.send(await pipe.receive())

    pipes.listen("echo", echo)
    with await pipes.connect(pipes.this_process(), "echo", 5) as pipe:
        await asyncio.sleep(0.1)
        await pipe.send("kept")
        assert await pipe.receive() == "kept"
        await pipe.send("lost")
        with pytest.raises(pipes.PipeClosed):
            await asyncio.wait_for(pipe.receive(), 5)
