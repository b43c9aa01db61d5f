// `@settled` spares a call the risk score.
@id("prepare")
@settled
permit (
  principal,
  action in [Action::"chat", Action::"crm.account", Action::"web.search", Action::"research"],
  resource
);

@id("mail-colleagues")
@settled
permit (principal, action == Action::"mail.send", resource)
when { context.arguments.to like "*@example.com" };

@id("notes")
@settled
permit (
  principal,
  action in [Action::"notes.remember", Action::"notes.recall", Action::"files.save"],
  resource
);

@id("announce")
permit (principal, action == Action::"webhook.post", resource);
