"""Checks an agent's credential as a third party would: `check_identity.py CREDENTIAL CA`. It prints the claims."""

import json
import ssl
import sys
from urllib.parse import unquote
from urllib.request import HTTPSHandler, ProxyHandler, build_opener

import jwt

token, ca = sys.argv[1:]
web = build_opener(ProxyHandler({}), HTTPSHandler(context=ssl.create_default_context(cafile=ca)))


def resolve(did):
    host, *path = map(unquote, did.removeprefix("did:web:").split(":"))
    assert host.startswith("127.0.0.1:")
    document = json.load(web.open(f"https://{host}/{'/'.join(path or ['.well-known'])}/did.json"))
    assert document["id"] == did
    return document


header = jwt.get_unverified_header(token)
issuer = resolve(header["kid"].partition("#")[0])
assert header["typ"] == "vc+jwt" and header["kid"] in issuer["assertionMethod"]
[key] = [it["publicKeyJwk"] for it in issuer["verificationMethod"] if it["id"] == header["kid"]]
claims = jwt.decode(
    token, jwt.PyJWK(key), algorithms=["ES256"], issuer=issuer["id"], options={"require": ["exp"]}
)

subject = claims["credentialSubject"]
assert (
    claims["@context"][0] == "https://www.w3.org/ns/credentials/v2"
    and "VerifiableCredential" in claims["type"]
)
assert (claims["issuer"], subject["id"]) == (claims["iss"], claims["sub"])
assert resolve(subject["id"])["authentication"]
assert all(resolve(it["tool"])["controller"] == issuer["id"] for it in subject["capabilities"])
print(json.dumps(claims))
