//! Every reason for a refusal or a failure.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The broad kind of a refusal, which picks its HTTP status and exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Unauthenticated,
    Forbidden,
    Invalid,
    NotFound,
    Conflict,
    Unavailable,
}

macro_rules! codes {
    ($($fault:ident { $($(#[$doc:meta])* $code:ident = $text:literal,)* })*) => {
        /// A stable reason for a refusal or a failure.
        #[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
        #[non_exhaustive]
        pub enum Code {
            $($($(#[$doc])* #[serde(rename = $text)] $code,)*)*
            /// A code from a newer release. Compare `as_str`, which stays the same once the code is known.
            #[doc(hidden)]
            #[serde(untagged)]
            Other(String),
        }

        impl Code {
            /// The code as it is written in JSON.
            pub fn as_str(&self) -> &str {
                match self {
                    $($(Self::$code => $text,)*)*
                    Self::Other(text) => text,
                }
            }

            #[doc(hidden)]
            pub fn fault(&self) -> Fault {
                match self {
                    $($(Self::$code)|* => Fault::$fault,)*
                    Self::Other(_) => Fault::Forbidden,
                }
            }
        }
    };
}

codes! {
    Unauthenticated {
        /// The request carries no user token.
        NotSignedIn = "not_signed_in",
        /// The token or key is not acceptable.
        InvalidToken = "invalid_token",
        /// The token comes from the issuer built into `surety dev`.
        DevelopmentIssuer = "development_issuer",
        /// The connection presents no workload identity.
        NoIdentity = "no_identity",
        /// The workload's certificate has expired.
        IdentityExpired = "identity_expired",
        /// The profile that the workload met has changed since.
        IdentityStale = "identity_stale",
    }
    Forbidden {
        /// The evidence was made for another TLS connection.
        WrongConnection = "wrong_connection",
        /// The broker did not give this nonce on this connection.
        UnknownNonce = "unknown_nonce",
        /// The nonce has been used already.
        NonceReused = "nonce_reused",
        /// The nonce was used too late.
        NonceExpired = "nonce_expired",
        /// The signed report does not cover the stated digests and keys.
        BindingMismatch = "binding_mismatch",
        /// A key did not sign the binding.
        KeyNotProven = "key_not_proven",
        /// The evidence cannot be read.
        MalformedEvidence = "malformed_evidence",
        /// The evidence is of a kind or version that this build cannot check.
        UnsupportedEvidence = "unsupported_evidence",
        /// The certificate chain does not end at a pinned root.
        UntrustedRoot = "untrusted_root",
        /// A certificate is out of date, or does not match the report.
        InvalidCertificate = "invalid_certificate",
        /// A signature does not verify.
        BadSignature = "bad_signature",
        /// The guest lets the host read and write its memory.
        DebugEnabled = "debug_enabled",
        /// The guest's policy or privilege level is not allowed.
        GuestPolicy = "guest_policy",
        /// The firmware is older than the profile allows.
        TcbTooOld = "tcb_too_old",
        /// The launch measurement is not in the profile.
        WrongMeasurement = "wrong_measurement",
        /// The host's data is not in the profile.
        WrongHostData = "wrong_host_data",
        /// The evidence is from another kind of machine than the profile's.
        WrongPlatform = "wrong_platform",
        /// The evidence does not cover the nonce that the verifier expects.
        WrongNonce = "wrong_nonce",
        /// A certificate, or the authority that this rests on, has been revoked.
        Revoked = "revoked",
        /// The quoted PCRs or RTMRs are not in the profile.
        WrongPcr = "wrong_pcr",
        /// The given PCR values are not the ones that were quoted.
        PcrMismatch = "pcr_mismatch",
        /// The event log does not replay to the quoted PCRs.
        EventLogMismatch = "event_log_mismatch",
        /// The attestation key could sign a forged quote, or leave its TPM.
        UnrestrictedKey = "unrestricted_key",
        /// Nothing shows that the attestation key is a TPM's.
        UnprovenKey = "unproven_key",
        /// The quote is signed with SHA-1.
        WeakAlgorithm = "weak_algorithm",
        /// A strict verifier was given no profile.
        NotAppraised = "not_appraised",
        /// The runtime's configuration digest is not in the profile.
        WrongConfiguration = "wrong_configuration",
        /// The machine is not enrolled.
        NotEnrolled = "not_enrolled",
        /// The tenant has no platform profile.
        NoProfile = "no_profile",
        /// A simulator's evidence, profile or token was offered where only hardware will do.
        SimulatedEvidence = "simulated_evidence",
        /// The definition has not been released.
        NotReleased = "not_released",
        /// The workload's identity is not for this agent digest or this call.
        WrongIdentity = "wrong_identity",
        /// The user lacks a role that this needs.
        MissingRole = "missing_role",
        /// No such capability exists.
        UnknownCapability = "unknown_capability",
        /// The agent's manifest does not declare the capability.
        NotDeclared = "not_declared",
        /// The purpose does not cover this.
        OutsidePurpose = "outside_purpose",
        /// The run's delegation does not cover this.
        OutsideDelegation = "outside_delegation",
        /// The run's delegation has ended.
        DelegationExpired = "delegation_expired",
        /// The call would pass one of the run's limits.
        LimitExceeded = "limit_exceeded",
        /// A policy forbids the call, or none permits it.
        PolicyDenied = "policy_denied",
        /// A policy could not be evaluated.
        PolicyError = "policy_error",
        /// The tool owner's policy gave no usable answer.
        PolicyUnavailable = "policy_unavailable",
        /// The call's risk score is at `review.refuse_from` or above.
        RiskTooHigh = "risk_too_high",
        /// The call needs a person's approval.
        ApprovalRequired = "approval_required",
        /// A person rejected this operation on this resource, for the whole tree of runs.
        ApprovalRejected = "approval_rejected",
        /// The approval was not given and used in time.
        ApprovalExpired = "approval_expired",
        /// This person asked for or wrote the action, and so cannot approve it.
        SeparationOfDuties = "separation_of_duties",
        /// The person's sign-in is too weak or too old for this.
        SignInTooWeak = "sign_in_too_weak",
        /// The run waits for a person's input, review or takeover.
        AnswerRequired = "answer_required",
        /// The person declined to answer.
        Declined = "declined",
        /// Nobody answered in time.
        Unanswered = "unanswered",
        /// The user's roles were confirmed too long ago.
        EntitlementsStale = "entitlements_stale",
        /// The workload's platform profile does not cover this.
        OutsideProfile = "outside_profile",
        /// The call would pass a rate limit. Waiting a minute may help.
        RateExceeded = "rate_exceeded",
        /// The data is of a higher class than its reader or destination is cleared for.
        AboveClearance = "above_clearance",
        /// A guardrail refused the input, arguments or output.
        Guardrail = "guardrail",
        /// The run is too many hops from its user for this.
        TooDeep = "too_deep",
        /// A fact that the decision needs could not be read.
        FactUnavailable = "fact_unavailable",
        /// The service needs a stored secret, and has none for its present address.
        SecretMissing = "secret_missing",
        /// The user must connect their account at the service, or connect it again.
        ConnectionRequired = "connection_required",
        /// The credential's provider answered, and gave none.
        ProviderRefused = "provider_refused",
        /// The token is for another service, tenant or environment.
        WrongAudience = "wrong_audience",
        /// The token is for another capability, or other arguments.
        WrongAction = "wrong_action",
        /// An MCP server's tool is no longer the one that was reviewed.
        ToolChanged = "tool_changed",
        /// No publisher that the project lists has signed the definition.
        NotSigned = "not_signed",
        /// The change can widen authority, so it waits for a second person.
        SecondPersonRequired = "second_person_required",
        /// The token has been used already.
        TokenReplayed = "token_replayed",
        /// The token is not bound to the certificate that the connection presents.
        WrongCertificate = "wrong_certificate",
        /// A receipt or an export is not as the log's key signed it.
        Altered = "altered",
        /// The log is shorter than an earlier checkpoint says.
        Truncated = "truncated",
        /// The log does not start with what an earlier checkpoint signed.
        Forked = "forked",
        /// A receipt is signed, and its evidence, chain or decisions do not hold.
        Unsound = "unsound",
        /// A receipt or an export lacks a cosignature that the verifier requires.
        NotWitnessed = "not_witnessed",
        /// A legal hold forbids the erasure.
        LegalHold = "legal_hold",
    }
    Invalid {
        /// The request is malformed.
        InvalidRequest = "invalid_request",
        /// The call's arguments do not fit its capability.
        InvalidArguments = "invalid_arguments",
        /// A project file is wrong.
        InvalidProject = "invalid_project",
        /// The request is over a size limit.
        TooLarge = "too_large",
    }
    NotFound {
        /// No such thing exists that the caller may see.
        NotFound = "not_found",
        /// No such run exists that the caller may see.
        UnknownRun = "unknown_run",
    }
    Conflict {
        /// The runtime's claim on the run has expired.
        ClaimExpired = "claim_expired",
        /// The run has ended, or another runtime holds it.
        ClaimLost = "claim_lost",
        /// The run or call is not in a state that allows this.
        WrongState = "wrong_state",
        /// No runtime holds an identity for the agent.
        NotAttested = "not_attested",
        /// The call could still be sent, so its outcome cannot be settled yet.
        CredentialStillValid = "credential_still_valid",
        /// The agent made another call than its journal holds.
        ReplayDiverged = "replay_diverged",
        /// The service answered with an error.
        ServiceError = "service_error",
        /// The service answered with a redirect, which is never followed.
        Redirected = "redirected",
        /// The service's reply is over its size limit.
        ReplyTooLarge = "reply_too_large",
        /// The reply could not be cut down to the delegated fields or format.
        ReplyWithheld = "reply_withheld",
        /// A sub-agent's run failed.
        SubagentFailed = "subagent_failed",
        /// The request never reached the service.
        Unsent = "unsent",
        /// The request may or may not have taken effect.
        OutcomeUnknown = "outcome_unknown",
        /// The model's reply was unreadable, or was cut off.
        ModelFailed = "model_failed",
        /// The call has not ended yet. Making it again gives its result.
        InProgress = "in_progress",
        /// A call that is nearly the same waits for approval, or its caller has not had its result.
        NearDuplicate = "near_duplicate",
        /// The agent returned an error.
        AgentFailed = "agent_failed",
        /// The agent is not a component that this runtime can run.
        InvalidComponent = "invalid_component",
        /// This machine cannot make the sandbox that a process agent needs.
        NoSandbox = "no_sandbox",
        /// The agent crashed.
        Trapped = "trapped",
        /// The agent asked for more memory than its limit.
        MemoryLimit = "memory_limit",
        /// The agent had more processes and threads than its limit.
        ProcessLimit = "process_limit",
        /// The agent used up its fuel.
        CpuLimit = "cpu_limit",
        /// The agent ran for longer than its limit.
        TimeLimit = "time_limit",
        /// The agent made more calls than its limit.
        StepLimit = "step_limit",
        /// A message to or from the agent is over its size limit.
        MessageLimit = "message_limit",
        /// Runtimes lost the run three times with no progress.
        Crashed = "crashed",
        /// A person cancelled the run.
        Cancelled = "cancelled",
    }
    Unavailable {
        /// Something needed is down or busy. Trying again may help.
        Unavailable = "unavailable",
        /// The credential's provider is down or slow. Nothing was sent or charged, so the call may be made again.
        ProviderUnavailable = "provider_unavailable",
        /// The caller has made too many requests this minute.
        RateLimited = "rate_limited",
        /// The server, or the tenant's share of it, is full. Nothing was done.
        Overloaded = "overloaded",
        /// The broker is closed until its operator has run `surety broker recover`.
        RecoveryRequired = "recovery_required",
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
