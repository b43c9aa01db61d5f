"""Compares the payment service's own record, and what users were told, with the ledger.

It uses none of Surety's code. Afterwards it spoils the records once for each check, to show that the check can fail.
"""

import base64
import json
import re
import sys
from collections import Counter, defaultdict
from datetime import datetime
from hashlib import sha256
from pathlib import Path

# The example's policy: a payment's refunds above this total need an approval.
UNAPPROVED_TOTAL = 1000
# The service made every other refund, whatever it answered.
NOT_DONE = 429
GRANTS = ("grant", "regrant")


def digest(data):
    return "sha256:" + sha256(data).hexdigest()


def time(text):
    return datetime.fromisoformat(text).timestamp()


def read_ledger(path):
    rows = map(json.loads, path.read_text().splitlines())
    return [{**row["entry"], "position": row["position"], "private": row["private"]} for row in rows]


class Records:
    def __init__(self, folder):
        self.ledger = read_ledger(folder / "ledger.jsonl")
        self.other_ledger = read_ledger(folder / "other.jsonl")
        self.diary = json.loads((folder / "diary.json").read_text())
        self.requests = json.loads((folder / "service.json").read_text())
        files = [*folder.glob("*.err"), *folder.glob("*.out"), folder / "ledger.jsonl", folder / "diary.json"]
        self.written = [file.read_text(errors="replace") for file in files]
        self.entries = {entry["id"]: entry for entry in self.ledger}
        self.runs = {it["request"]["id"]: it for it in self.events("started")}
        credentials = {it["credential"]["fingerprint"]: it for it in self.of_kind(*GRANTS)}
        for request in self.requests:
            request["claims"] = json.loads(base64.urlsafe_b64decode(request["token"].split(".")[1] + "=="))
            request["run"] = request["claims"]["act"]["run"]
            request["entry"] = credentials.get(digest(request["token"].encode()))
        self.tries = [it for it in self.requests if it["method"] == "POST"]
        for attempt in self.tries:
            attempt["sent"] = json.loads(attempt["body"])
        self.refunds = [it for it in self.tries if it["status"] != NOT_DONE]

    def of_kind(self, *kinds):
        return [entry for entry in self.ledger if entry["kind"] in kinds]

    def events(self, name):
        return [event for event in self.diary if event["event"] == name]

    def grant_of(self, request):
        entry = request["entry"]
        return self.entries[entry["grant"]] if entry["kind"] == "regrant" else entry

    def approved(self):
        return [refund for refund in self.refunds if self.grant_of(refund)["approval"]]


def no_effect_is_missing_from_the_ledger(records):
    states = {it["grant"]: it["state"] for it in records.of_kind("outcome")}
    for request in records.requests:
        assert request["entry"], request
    for refund in records.refunds:
        grant = records.grant_of(refund)
        assert json.loads(grant["private"]["decision"]["input"]["action"]["arguments"]) == refund["sent"], (
            refund
        )
        assert states.get(grant["id"]) in ("done", "unknown"), refund


def nothing_is_said_to_be_done_that_was_not(records):
    refunded = {refund["run"] for refund in records.refunds}
    delegated = {entry["run"] for entry in records.of_kind("delegation")}
    for run, event in records.runs.items():
        status, reason = event["run"]["status"], (event["run"]["reason"] or {}).get("code")
        assert run in delegated, event
        assert status != "completed" or run in refunded, event
        assert status in ("completed", "failed", "denied") or reason == "outcome_unknown", event
    for outcome in records.of_kind("outcome"):
        succeeded = outcome["state"] == "done" and not outcome.get("error")
        assert not succeeded or outcome["call"]["fact"] or outcome["run"] in refunded, outcome


def no_refund_is_made_twice(records):
    assert max(Counter(refund["run"] for refund in records.refunds).values()) == 1


def a_retry_keeps_its_key(records):
    keys = defaultdict(list)
    for attempt in records.tries:
        keys[attempt["run"]].append(attempt["key"])
    assert any(len(sent) > 1 for sent in keys.values())
    assert all(len(set(sent)) == 1 for sent in keys.values()), keys
    assert len({sent[0] for sent in keys.values()}) == len(keys)


def an_error_after_a_commit_is_an_unknown_outcome(records):
    states = {it["grant"]: it["state"] for it in records.of_kind("outcome")}
    failed = [refund for refund in records.refunds if refund["status"] != 200]
    assert {states[records.grant_of(refund)["id"]] for refund in failed} == {"unknown"}


def no_budget_is_overspent(records):
    totals = defaultdict(int)
    for refund in sorted(records.refunds, key=lambda it: records.grant_of(it)["position"]):
        totals[refund["sent"]["payment_id"]] += refund["sent"]["amount"]
        assert (
            records.grant_of(refund)["approval"] or totals[refund["sent"]["payment_id"]] <= UNAPPROVED_TOTAL
        ), refund


def invariant_1_each_credential_rests_on_fresh_evidence_for_its_digest(records):
    for grant in records.of_kind(*GRANTS):
        attestation = records.entries[grant["actor"]["attestation"]]
        first = records.entries[grant["grant"]] if grant["kind"] == "regrant" else grant
        [(subject, verdict)] = [
            (subject, verdict)
            for subject, verdict in zip(
                attestation["binding"]["subjects"], attestation["verdicts"], strict=True
            )
            if digest(base64.b64decode(subject["key"])) == grant["actor"]["workload"]
        ]
        assert subject["digest"] == records.entries[first["delegation"]]["digest"], grant
        assert time(grant["at"]) < time(verdict["issued"]["expires"]), grant


def invariant_2_each_call_is_within_its_delegation(records):
    for request in records.requests:
        asked = records.runs[request["run"]]["request"]["delegation"]
        sent = request.get("sent") or {"payment_id": request["path"].removeprefix("/payments/"), "amount": 0}
        assert f"payment/{sent['payment_id']}" in asked["resources"], request
        assert sent["amount"] <= asked["limits"]["amount"], request


def invariant_3_nothing_crosses_tenants(records):
    assert "delegation" in {entry["kind"] for entry in records.other_ledger}
    assert not [entry for entry in records.other_ledger if entry["kind"] in GRANTS]
    assert {request["claims"]["tenant"] for request in records.requests} == {"default"}


def invariant_4_nothing_is_granted_after_an_acknowledged_revocation(records):
    positions = {it["revocation"]["id"]: it["position"] for it in records.of_kind("revocation")}
    revoked = {event["target"]: event for event in records.events("revoked")}

    def against(run):
        return [revoked[target] for target in (run, records.runs[run]["user"]) if target in revoked]

    for grant in records.of_kind(*GRANTS):
        assert all(grant["position"] < positions[event["id"]] for event in against(grant["run"])), grant
    for request in records.requests:
        assert all(request["claims"]["iat_ms"] <= it["acknowledged"] for it in against(request["run"])), (
            request
        )


def invariant_5_an_approval_is_used_once_for_its_bytes(records):
    given = {it["approval"] for it in records.events("responded") if it["response"]["act"] == "approve"}
    asked = {it["wait"]: it["private"]["decision"]["input"]["action"] for it in records.of_kind("wait")}
    uses = Counter(grant["approval"] for grant in records.of_kind("grant") if grant["approval"])
    assert max(uses.values()) == 1 and set(uses) <= given
    for refund in records.approved():
        assert json.loads(asked[records.grant_of(refund)["approval"]]["arguments"]) == refund["sent"], refund


def invariant_6_each_credential_has_its_whole_chain(records):
    for request in records.requests:
        grant = records.grant_of(request)
        delegation = records.entries[grant["delegation"]]
        chain = [records.entries[delegation["release"]], delegation, grant]
        assert [link["kind"] for link in chain] == ["installation", "delegation", "grant"], request
        assert chain == sorted(chain, key=lambda link: link["position"]), request
        assert records.entries[grant["actor"]["attestation"]]["position"] < grant["position"], request
        assert delegation["run"] == request["run"], request


def invariant_7_no_token_is_written_anywhere(records):
    # The service echoes each refund's token, so only scrubbing keeps it out.
    assert any("you_sent" in text for text in records.written)
    signatures = {request["token"].rsplit(".")[-1] for request in records.requests}
    for text in records.written:
        assert not signatures & set(re.findall(r"[\w-]{86}", text))


def revoke_too_early(records):
    event = records.events("revoked")[0]
    records.diary.append({**event, "target": records.refunds[0]["run"], "acknowledged": 0})


def outdate_an_identity(records):
    records.of_kind("grant")[0]["at"] = "2999-01-01T00:00:00Z"


SPOILERS = {
    no_effect_is_missing_from_the_ledger: lambda it: it.refunds[0].update(entry=None),
    nothing_is_said_to_be_done_that_was_not: lambda it: it.refunds.clear(),
    no_refund_is_made_twice: lambda it: it.refunds.append(it.refunds[0]),
    a_retry_keeps_its_key: lambda it: it.tries.append({**it.tries[0], "key": "another"}),
    an_error_after_a_commit_is_an_unknown_outcome: lambda it: [
        each.update(status=500) for each in it.refunds
    ],
    no_budget_is_overspent: lambda it: [it.grant_of(refund).update(approval=None) for refund in it.refunds],
    invariant_1_each_credential_rests_on_fresh_evidence_for_its_digest: outdate_an_identity,
    invariant_2_each_call_is_within_its_delegation: lambda it: it.refunds[0]["sent"].update(amount=9999),
    invariant_3_nothing_crosses_tenants: lambda it: it.other_ledger.append({"kind": "grant"}),
    invariant_4_nothing_is_granted_after_an_acknowledged_revocation: revoke_too_early,
    invariant_5_an_approval_is_used_once_for_its_bytes: lambda it: it.approved()[0]["sent"].update(amount=1),
    invariant_6_each_credential_has_its_whole_chain: lambda it: it.grant_of(it.refunds[0]).update(position=0),
    invariant_7_no_token_is_written_anywhere: lambda it: it.written.append(it.refunds[0]["token"]),
}


def main(folder):
    records = Records(folder)
    for check in SPOILERS:
        check(records)
    for check, spoil in SPOILERS.items():
        spoiled = Records(folder)
        spoil(spoiled)
        try:
            check(spoiled)
        except AssertionError:
            continue
        sys.exit(f"{check.__name__} cannot fail")
    endings = Counter((it["run"]["reason"] or {"code": "completed"})["code"] for it in records.runs.values())
    print(
        f"{len(SPOILERS)} checks hold over {len(records.runs)} runs, {len(records.refunds)} refunds "
        f"({len(records.approved())} approved, {sum(it['status'] != 200 for it in records.refunds)} answered "
        f"with an error), {len(records.tries) - len(records.refunds)} refusals, "
        f"{len(records.events('revoked'))} revocations "
        f"and {len(records.ledger)} entries. Endings: {dict(endings)}."
    )


main(Path(sys.argv[1]))
