"""A backend's own tests, with the package's fixtures. They run in a folder that holds `project`."""

import json
import os
import queue
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from surety_sdk import Client, Guard, Refused, Verifier, Webhooks

PURPOSE = "duplicate-charge"
REFUND = {"payment_id": "pay_1", "amount": 6800, "currency": "USD"}


def refusal(act):
    with pytest.raises(Refused) as raised:
        act()
    return raised.value.code


def test_a_run_is_followed_approved_and_announced(surety_dev):
    bodies = queue.Queue()

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.put(self.rfile.read(int(self.headers["content-length"])))
            self.send_response(204)
            self.end_headers()

    server = HTTPServer(("127.0.0.1", 0), Hook)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    hook = f'{{url="http://127.0.0.1:{server.server_port}", events=["run_ended"]}}'
    dev = surety_dev("project", "--set", f"broker.webhooks.desk={hook}")
    user, operator = dev.client(), dev.client("operator")
    delegation = {"resources": ["payment/pay_1"]}
    run = user.start_run("refund", purpose=PURPOSE, input=REFUND, delegation=delegation, stream=True)["run"]
    waiting = next(event for event in user.follow(run) if event["type"] == "wait")
    assert refusal(lambda: user.approve(waiting["wait"]["id"])) == "separation_of_duties"
    with pytest.raises(TimeoutError):
        user.wait(run, until="ended", timeout=0)
    [approval] = operator.approvals()
    assert operator.approve(approval["id"], "Seen")["status"] == "approved"

    rest = list(user.follow(run, after=waiting["id"]))
    assert [it["capability"] for it in rest if it["type"] == "step"] == ["payments.refund", "chat"]
    said = "".join(it["text"] for it in rest if it["type"] == "text")
    assert said == rest[-1]["run"]["output"] == "Done,\u2028at last"

    body = bodies.get(timeout=120)
    message = Webhooks(dev.broker, "desk").verify(body)
    assert (message.type, message.data["run"], message.data["status"]) == ("run_ended", run, "completed")
    assert refusal(lambda: Webhooks(dev.broker, "another").verify(body)) == "wrong_audience"
    for forged in [body[:-8] + b"AAAAAAAA", dev.ready["tokens"]["admin"], b"\xff"]:
        assert refusal(lambda forged=forged: Webhooks(dev.broker, "desk").verify(forged)) == "invalid_token"
    server.shutdown()


def test_answers_rejections_and_refusals(surety_dev):
    dev = surety_dev("project")
    user, delegation = dev.client(), {"resources": ["payment/*"]}

    def start(agent, input):
        return user.wait(user.start_run(agent, purpose=PURPOSE, input=input, delegation=delegation)["run"])

    asked = start("asker", {})
    user.answer(asked["wait"], {"colour": "blue"})
    assert user.wait(asked["run"])["output"] == {"colour": "blue"}
    assert dev.client("operator").reject(start("refund", REFUND)["wait"]["id"])["status"] == "rejected"
    assert user.cancel(start("asker", {})["run"], "Not needed")["reason"]["code"] == "cancelled"
    assert refusal(lambda: next(user.follow("run_unknown"))) == "unknown_run"
    assert refusal(lambda: user.run("../account")) == "invalid_request"
    with pytest.raises(Refused) as raised:
        Client(dev.broker, "a-secret\nb").run(asked["run"])
    assert raised.value.code == "invalid_token" and "a-secret" not in str(raised.value)


def test_a_route_that_the_guard_does_not_know_is_refused(surety_dev):
    dev = surety_dev("project")
    command = [os.environ["SURETY_PROGRAM"], "secrets", "service-key", "payments", "--as", "admin", "--json"]
    key = json.loads(subprocess.check_output([*command, "--state", dev.ready["state"]]))["key"]
    app, verifier = FastAPI(), Verifier(dev.broker, "payments", key)
    for path in ["/healthz", "/forgotten", "/payments/{id}"]:
        app.get(path)(lambda: "Hello")
    routes = {"GET /payments/{id}": "payments.get"}
    app.add_middleware(Guard, verifier=verifier, routes=routes, public=["GET /healthz", "GET /{name}.css"])
    with TestClient(app, base_url="http://testserver/behind", root_path="/behind") as client:
        statuses = [client.get(it).status_code for it in ["/healthz", "/forgotten", "/payments/pay_1"]]
    assert statuses == [200, 404, 401]
    with pytest.raises(ValueError, match="write the route"):
        Guard(app, verifier, {"GET /files/{name:path}": "payments.get"})
    verifier.close()


def test_a_project_that_does_not_start_says_why(surety_dev):
    with pytest.raises(pytest.fail.Exception, match=r"did not start: .*surety\.toml"):
        surety_dev("project/policies")


def test_the_simulated_tpm_takes_commands(simulated_tpm):
    assert len(subprocess.check_output(["tpm2_getrandom", "8", "--hex"])) == 16
    assert os.path.exists(simulated_tpm["SURETY_SIM_EVIDENCE"])
