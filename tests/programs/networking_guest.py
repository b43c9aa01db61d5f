"""A WebAssembly guest that tries the network in each usual way, and returns what was raised."""

import http.client
import socket
import urllib.request

import surety

ATTEMPTS = [
    lambda: socket.socket().connect(("127.0.0.1", 1)),
    lambda: socket.getaddrinfo("service.invalid", 80),
    lambda: urllib.request.urlopen("https://service.invalid/"),
    lambda: http.client.HTTPConnection("service.invalid").request("GET", "/"),
]


def raised_by(attempt):
    try:
        attempt()
    except surety.NoNetworkError as error:
        return str(error)


WitWorld = surety.agent(lambda _: [raised_by(it) for it in ATTEMPTS])
