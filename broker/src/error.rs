//! Why a broker cannot start, or one of its maintenance commands cannot run.

use surety_base::{Code, Refusal};
use surety_credentials::CredentialError;
use surety_store::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Credential(#[from] CredentialError),
    #[error(transparent)]
    Kds(#[from] surety_base::Refusal),
    #[error("the issuer `{0}` cannot be used: {1}")]
    Issuer(surety_base::Name, surety_net::ClientError),
    #[error("the webhook `{0}` cannot be used: {1}")]
    Webhook(surety_base::Name, surety_net::ClientError),
    #[error("the witness cannot be used: {0}")]
    Witness(surety_net::ClientError),
    #[error("the witness file {0} cannot be used: {1}")]
    WitnessFile(std::path::PathBuf, String),
    #[error(
        "the witness does not answer, so a restore could go unnoticed: to start anyway, set `witness.optional = true`"
    )]
    WitnessSilent,
    #[error(
        "a restore would go unnoticed, so a payment could be made twice: a production broker needs `witness.url`, \
         or a `witness.file` outside the database's folder, on storage that is not restored with it"
    )]
    NoIndependentWitness,
    #[error("there is no next CA: run `surety broker keys add-ca` first")]
    NoNextCa,
    #[error("the files that `tls` names cannot be used: {0}")]
    Certificate(String),
    #[error(
        "the root key has not changed, since the broker {broker} cannot read a new one: {problem}"
    )]
    Laggard { broker: String, problem: String },
    #[error(
        "the new root key is in use, but a broker still seals with an earlier one: restart the brokers, and run this again"
    )]
    StillSealing,
}

impl From<StartError> for Refusal {
    fn from(error: StartError) -> Self {
        let code = match error {
            StartError::Store(StoreError::Unavailable(_) | StoreError::KeyServiceDown(_))
            | StartError::WitnessSilent => Code::Unavailable,
            StartError::Store(StoreError::Closed(_)) => Code::RecoveryRequired,
            StartError::Store(
                StoreError::Occupied
                | StoreError::InUse
                | StoreError::SeveralMasterKeys
                | StoreError::Conflict,
            )
            | StartError::NoNextCa
            | StartError::Laggard { .. }
            | StartError::StillSealing => Code::WrongState,
            _ => Code::InvalidRequest,
        };
        Self::new(code, error)
    }
}
