"""A tool loop on the OpenAI SDK.

    pip install ./sdk openai
    REACH_KEY=… OPENAI_API_KEY=… python sdk/examples/with_openai.py "Is SKU-10086 in stock?"

OPENAI_BASE_URL and MODEL choose any other service that speaks the same protocol.
"""

import os
import sys
import uuid

from agent_reach import SYSTEM_PROMPT, ReachClient
from openai import OpenAI

MAX_TURNS = 30

model, reach = OpenAI(), ReachClient()
tools = [tool.to_openai_schema() for tool in reach.list_available_tools()]
messages = [{"role": "system", "content": SYSTEM_PROMPT}, {"role": "user", "content": sys.argv[1]}]
task = {"trace_id": uuid.uuid4().hex}

for _ in range(MAX_TURNS):
    response = model.chat.completions.create(
        model=os.environ.get("MODEL", "gpt-4o-mini"), messages=messages, tools=tools
    )
    said = response.choices[0].message
    if not said.tool_calls:
        print(said.content)
        break
    messages += [said, *reach.run_tool_calls(said, metadata=task)]
else:
    sys.exit(f"The model gave no answer in {MAX_TURNS} turns.")
