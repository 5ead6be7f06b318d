"""A model that follows a script, behind OpenAI's Chat Completions and Responses APIs."""

import json
import secrets

from tests.harness.upstream import Reply


class ScriptedModel:
    """`script` is a generator. It yields each turn's calls, as a list of (tool, arguments), and is
    sent what the client showed the model for each, as text. What it returns is the answer."""

    def __init__(self, script, turn_s=0):
        self.script, self.turn_s = script, turn_s
        self.asked, self.failure = None, None

    def __call__(self, request):
        is_chat = request.path.endswith("/chat/completions")
        history = request.json["messages" if is_chat else "input"]
        calls, answer = [], None
        try:
            wanted = self.script.send(self.asked and [_shown(history, one) for one in self.asked])
            listed = [tool.get("function", tool)["name"] for tool in request.json["tools"]]
            assert {name for name, _ in wanted} <= set(listed)
            calls = [
                (f"call_{secrets.token_hex(4)}", {"name": name, "arguments": json.dumps(arguments)})
                for name, arguments in wanted
            ]
        except StopIteration as end:
            answer = end.value
        except Exception as error:
            self.failure, answer = error, "The script failed."
        self.asked = [call_id for call_id, _ in calls]
        body = (_completion if is_chat else _response)(calls, answer)
        return Reply(json={"id": secrets.token_hex(4), "model": "m", **body}, delay=self.turn_s)


def _shown(history, call_id):
    """It has no backslashes, since clients nest JSON in JSON to different depths."""
    [output] = [
        item.get("output", item.get("content"))
        for item in history
        if item.get("tool_call_id") == call_id
        or (item.get("type"), item.get("call_id")) == ("function_call_output", call_id)
    ]
    return json.dumps(output).replace("\\", "")


def _completion(calls, answer):
    message = {"role": "assistant", "content": answer}
    if calls:
        message["tool_calls"] = [{"id": i, "type": "function", "function": f} for i, f in calls]
    choice = {"index": 0, "finish_reason": "tool_calls" if calls else "stop", "message": message}
    return {"object": "chat.completion", "created": 1, "choices": [choice]}


def _response(calls, answer):
    text = {"type": "output_text", "text": answer, "annotations": []}
    message = {"type": "message", "id": "msg_1", "role": "assistant", "content": [text]}
    items = [{"type": "function_call", "id": f"fc_{i}", "call_id": i, **f} for i, f in calls]
    output = [item | {"status": "completed"} for item in items or [message]]
    return {"object": "response", "created_at": 1, "status": "completed", "output": output}
