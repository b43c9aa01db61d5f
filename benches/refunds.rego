# The same rules as refunds.cedar.
package refunds

refund if input.capability == "payments.refund"

permits contains "read-payments" if input.capability == "payments.get"

permits contains "small-refund" if {
	refund
	input.totals.refunded <= 1000
}

approvals contains "finance_operator" if {
	refund
	input.totals.refunded > 1000
	input.totals.refunded <= 10000
}

approvals contains "finance_manager" if {
	refund
	input.totals.refunded > 10000
}

forbidden if {
	refund
	input.arguments.currency != "USD"
}

default allow := false

allow if {
	not forbidden
	count(permits) > 0
	count(approvals) == 0
}
