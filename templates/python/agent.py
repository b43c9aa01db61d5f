from typing import TypedDict

import surety


class Refund(TypedDict):
    payment_id: str
    amount: int
    currency: str


def refund(refund: Refund) -> object:
    print(f"refunding {refund['amount']} of {refund['payment_id']}")
    return surety.call("payments.refund", refund)


WitWorld = surety.agent(refund)
