"""Start and follow Surety's runs, and check its tokens and webhooks."""

from .asgi import Guard
from .broker import Broker, Refused
from .client import Client
from .messages import Event, Narrowing, Run, Wait
from .verifier import Authorized, Verifier
from .webhooks import WebhookMessage, Webhooks

__all__ = [
    "Authorized",
    "Broker",
    "Client",
    "Event",
    "Guard",
    "Narrowing",
    "Refused",
    "Run",
    "Verifier",
    "Wait",
    "WebhookMessage",
    "Webhooks",
]
