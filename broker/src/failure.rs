use std::fmt::Display;
use std::time::Duration;

use surety_base::{Code, Refusal, random};
use surety_credentials::CredentialError;
use surety_store::{Source, StoreError};

pub(crate) const MAX_ATTEMPTS: u32 = 100;

#[derive(Debug)]
pub(crate) enum Failure {
    Refused(Refusal),
    /// Something that the attempt read has changed, so it must decide again.
    Conflict,
}

pub(crate) type Result<T> = std::result::Result<T, Failure>;

pub(crate) fn refuse<T>(code: Code, message: impl Display) -> Result<T> {
    Err(Refusal::new(code, message).into())
}

/// For a fault of the broker itself. The cause goes to its log, and the caller learns only that it is unavailable.
pub(crate) fn internal(cause: impl Display) -> Failure {
    tracing::error!("{cause}");
    Refusal::new(Code::Unavailable, "the broker cannot do this now: its log says why").into()
}

/// Reads, decides and commits again until nothing changes in between.
pub(crate) async fn until_committed<T, F: Future<Output = Result<T>>>(
    attempt: impl Fn() -> F,
) -> Result<T> {
    for round in 0..MAX_ATTEMPTS {
        match attempt().await {
            Err(Failure::Conflict) => pause_after_conflict(round).await,
            done => return done,
        }
    }
    Err(Failure::Conflict)
}

/// The first attempt reads from the cache, and each later one from the database.
pub(crate) fn source_for(attempt: u32) -> Source {
    if attempt == 0 { Source::Cache } else { Source::Database }
}

impl Failure {
    /// A refusal that rests on the cache may be out of date, so it counts as a conflict.
    pub(crate) fn given(self, source: Source) -> Self {
        match &self {
            Self::Refused(why) if source == Source::Cache && why.code != Code::Unavailable => {
                Self::Conflict
            }
            _ => self,
        }
    }
}

/// Random, and longer with each round, so that two requests stop colliding.
pub(crate) async fn pause_after_conflict(round: u32) {
    let [jitter] = random::bytes();
    // Even a sleep of no time waits for the timer's next tick.
    if let pause @ 1.. = u32::from(jitter) * round / 128 {
        tokio::time::sleep(Duration::from_millis(pause.into())).await;
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Refused(refusal) => refusal,
            Failure::Conflict => {
                Self::new(Code::Unavailable, "too many changes at once: try again")
            }
        }
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Conflict => Self::Conflict,
            StoreError::Closed(why) => Refusal::new(Code::RecoveryRequired, why).into(),
            other => internal(other),
        }
    }
}

impl From<CredentialError> for Failure {
    fn from(error: CredentialError) -> Self {
        match error {
            CredentialError::Provider(refusal) => refusal.into(),
            CredentialError::Store(error) => error.into(),
            other => internal(other),
        }
    }
}

impl From<tokio::task::JoinError> for Failure {
    fn from(error: tokio::task::JoinError) -> Self {
        internal(error)
    }
}
