import httpx
from agents import Agent, Runner, function_tool
from payments import PROMPT, tools

agent = Agent(name="clerk", instructions=PROMPT, tools=[function_tool(it) for it in tools(httpx)])
print(Runner.run_sync(agent, "I was charged twice").final_output)
