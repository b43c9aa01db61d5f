use surety_base::key::KeyError;
use surety_base::{Code, Refusal, Timestamp};
use surety_store::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum CredentialError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Key(#[from] KeyError),
    #[error("a certificate could not be made: {0}")]
    Certificate(#[from] rcgen::Error),
    #[error("TLS could not be set up: {0}")]
    Tls(#[from] rustls::Error),
    #[error("{0} could not be encoded")]
    Encoding(&'static str),
    #[error("no committed ledger entry names this credential")]
    NotRecorded,
    #[error("the workload is not attested for this run's agent digest")]
    WrongWorkload,
    #[error(
        "the provider's \"permission denied\" may mean that the token is revoked or only suspended: its secret expires at {until}"
    )]
    Unconfirmed { until: Timestamp },
    /// No fault of the broker's. The agent is told.
    #[error(transparent)]
    Provider(#[from] Refusal),
}

pub(crate) type Result<T> = std::result::Result<T, CredentialError>;

pub(crate) fn unavailable(why: impl std::fmt::Display) -> CredentialError {
    Refusal::new(Code::ProviderUnavailable, why).into()
}

pub(crate) fn refused(why: impl std::fmt::Display) -> CredentialError {
    Refusal::new(Code::ProviderRefused, why).into()
}
