@id("prepare")
permit (
  principal,
  action in [Action::"chat", Action::"crm.account", Action::"web.search", Action::"research"],
  resource
);

@id("mail-colleagues")
permit (principal, action == Action::"mail.send", resource)
when { context.arguments.to like "*@example.com" };
