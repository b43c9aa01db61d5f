// The refund example's rules, with a fixed currency in place of its lookup, which would be a second call.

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
forbid (principal, action == Action::"payments.refund", resource)
unless { context.arguments.currency == "USD" };
