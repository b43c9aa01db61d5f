# The conformance suite's server scenarios that the gateway does not pass, because
# it does not offer the feature. `scenario:check` excuses one check alone.
server:
  # It serves tools alone.
  - prompts-list
  - prompts-get-simple
  - prompts-get-with-args
  - prompts-get-embedded-resource
  - prompts-get-with-image
  - resources-list
  - resources-read-text
  - resources-read-binary
  - resources-templates-read
  - resources-subscribe
  - resources-unsubscribe
  - completion-complete
  - logging-set-level
  # A reply is text or JSON, so that limits and guardrails can read it.
  - tools-call-image
  - tools-call-audio
  - tools-call-embedded-resource
  - tools-call-mixed-content
  # A call has one answer, and asks the client for nothing.
  - tools-call-with-logging
  - tools-call-with-progress
  - tools-call-sampling
  - tools-call-elicitation
  - elicitation-sep1034-defaults
  - elicitation-sep1330-enums
  # It keeps no sessions. These two only warn.
  - server-sse-polling
  - server-sse-multiple-streams
