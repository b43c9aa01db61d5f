from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx
from payments import PROMPT, tools

by_name = {it.__name__: it for it in tools(httpx)}
offered = [{"name": name, "input_schema": {"type": "object"}} for name in by_name]
client, messages = anthropic.Anthropic(), [{"role": "user", "content": "I was charged twice"}]


def result_of(use):
    return {"type": "tool_result", "tool_use_id": use.id, "content": by_name[use.name](**use.input)}


while True:
    request = {"model": "the-model", "max_tokens": 500, "system": PROMPT, "tools": offered}
    with client.messages.stream(messages=messages, **request) as stream:
        content = stream.get_final_message().content
    uses = [it for it in content if it.type == "tool_use"]
    if not uses:
        break
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(result_of, uses))
    messages += [{"role": "assistant", "content": content}, {"role": "user", "content": results}]
print(content[0].text)
