import requests
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from payments import PROMPT, tools

model = ChatOpenAI(model="the-model").bind_tools(tools(requests))
graph = StateGraph(MessagesState)
graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
graph.add_node("tools", ToolNode(tools(requests)))
graph.add_edge(START, "model").add_edge("tools", "model").add_conditional_edges("model", tools_condition)
ended = graph.compile().invoke({"messages": [("system", PROMPT), ("user", "I was charged twice")]})
print(ended["messages"][-1].content)
