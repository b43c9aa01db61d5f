use surety_protocol::key::KeyError;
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
}
