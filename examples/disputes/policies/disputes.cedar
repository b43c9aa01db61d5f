@id("think-and-read")
permit (principal, action in [Action::"chat", Action::"payments.get"], resource);

@id("small-refund")
permit (principal, action == Action::"payments.refund", resource)
when { context.totals.refunded <= 1000 };

@id("large-refund")
@approval("finance_operator")
permit (principal, action == Action::"payments.refund", resource)
when { context.totals.refunded > 1000 };
