//! What an outcome means for a call and its charge. When in doubt, it stays charged.

use surety_protocol::call::Outcome;
use surety_protocol::capability::Effect;
use surety_protocol::{CallState, Code, Refusal, excerpt};
use surety_store::{CallGrant, StoredCall};

#[derive(Debug, PartialEq)]
pub(super) enum Settlement {
    Succeeded(String),
    /// The service answered, and may have acted.
    Failed(Refusal),
    /// The service answered that it did nothing.
    Rejected(Refusal),
    Unsent(Refusal),
    Doubtful(String),
}

impl Settlement {
    pub(super) fn of(outcome: &Outcome, call: &StoredCall, grant: &CallGrant) -> Self {
        let acts = grant.request.effect != Effect::Read;
        let too_large = |status| {
            let most = grant.request.max_reply_bytes;
            let message =
                format!("the service answered {status} with more than the {most} bytes allowed");
            Self::Failed(Refusal::new(Code::ReplyTooLarge, message))
        };
        let alone = match outcome {
            Outcome::Unknown { reason } => Self::Doubtful(excerpt(reason, 500)),
            Outcome::Unsent { reason } => Self::Unsent(Refusal::new(
                Code::Unsent,
                format!("the call was not sent: {}", excerpt(reason, 500)),
            )),
            // A gateway's word that it lost the service, which may have acted.
            Outcome::Replied { status: status @ (502 | 504), .. }
            | Outcome::Oversized { status: status @ (502 | 504) }
                if acts =>
            {
                Self::Doubtful(format!("a gateway answered {status}"))
            }
            Outcome::Oversized { status: status @ 300.. } => Self::error(*status, ""),
            Outcome::Oversized { status } => too_large(status),
            Outcome::Declined { reason } if call.fact.is_some() => Self::Rejected(Refusal::new(
                reason.code.clone(),
                "the service did not carry it out",
            )),
            Outcome::Declined { reason } => Self::Rejected(reason.clone()),
            Outcome::Withheld { reason, .. } => Self::Failed(reason.clone()),
            Outcome::Replied { status, body } if body.len() > grant.request.max_reply_bytes => {
                too_large(status)
            }
            Outcome::Replied { status: 200..300, body } => Self::Succeeded(body.clone()),
            // A lookup's reply is for the policy, and the agent sees every reason.
            Outcome::Replied { status, body } => {
                Self::error(*status, if call.fact.is_some() { "" } else { body })
            }
        };
        match alone {
            // A failed resend says nothing about the send before it.
            Self::Failed(why) | Self::Rejected(why) | Self::Unsent(why)
                if acts && grant.doubts > 0 =>
            {
                Self::Doubtful(format!("it was sent again, and then {}", why.message))
            }
            settled => settled,
        }
    }

    fn error(status: u16, body: &str) -> Self {
        let error = Refusal::from_service(status, body);
        match status {
            300..400 => {
                let message =
                    format!("the service answered {status}, and no credential follows a redirect");
                Self::Failed(Refusal::new(Code::Redirected, message))
            }
            // A timeout or a conflict may mean that the same request is under way.
            408 | 409 => Self::Failed(error),
            400..500 => Self::Rejected(error),
            _ => Self::Failed(error),
        }
    }
}

/// Whether the run must wait at this call. A read with no answer is merely an error.
pub(crate) fn needs_a_person(call: &StoredCall) -> bool {
    call.state == CallState::Unknown
        && call.grant.as_ref().is_some_and(|grant| grant.request.effect != Effect::Read)
}

pub(super) fn unknown(call: &StoredCall, why: &str) -> Refusal {
    let message = format!("`{}` may or may not have taken effect: {why}", call.capability);
    Refusal::new(Code::OutcomeUnknown, message)
}
