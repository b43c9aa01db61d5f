// Whatever no rule permits is denied. `context.totals.refunded` is the sum of
// the payment's refunds, this one included.

@id("read-payments")
permit (principal, action == Action::"payments.get", resource);

@id("small-refund")
permit (principal, action == Action::"payments.refund", resource)
when { context.totals.refunded <= 1000 };

@id("medium-refund")
@approval("finance_operator")
permit (principal, action == Action::"payments.refund", resource)
when { context.totals.refunded > 1000 && context.totals.refunded <= 10000 };

@id("large-refund")
@approval("finance_manager")
permit (principal, action == Action::"payments.refund", resource)
when { context.totals.refunded > 10000 };

@id("same-currency")
@reason("the refund's currency is not the payment's")
forbid (principal, action == Action::"payments.refund", resource)
unless { context.arguments.currency == context.facts.payment.currency };

@id("within-the-payment")
@reason("the refunds would come to more than the payment")
forbid (principal, action == Action::"payments.refund", resource)
when { context.totals.refunded > context.facts.payment.amount };

// A service that takes an alias for a payment's id would give one payment many totals.
@id("exact-payment-id")
@reason("the service spells this payment's id differently")
forbid (principal, action == Action::"payments.refund", resource)
unless { context.arguments.payment_id == context.facts.payment.id };

@id("ask-the-model")
permit (principal, action == Action::"chat", resource);
