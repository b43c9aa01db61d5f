use crate::UnavailableReason;

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error("something that the change relied on has changed: try again")]
    Conflict,
    /// A commit that fails this way may still have been applied.
    #[error("the database is unavailable: {0}")]
    Unavailable(String),
    #[error(transparent)]
    Closed(#[from] UnavailableReason),
    #[error("the database's address cannot be used: {0}")]
    Address(String),
    #[error("that database already holds an installation: give a new one, or move this one aside")]
    Occupied,
    #[error("the database is in use: stop its brokers first")]
    InUse,
    #[error("the database holds no Surety installation: run `surety broker init`")]
    NotInitialised,
    #[error("the master key does not open this database: it is wrong, or has been retired")]
    WrongMasterKey,
    #[error("the master key's service does not answer, and nothing was changed: {0}")]
    KeyServiceDown(String),
    #[error("the master key's service refused, and nothing was changed: {0}")]
    KeyServiceRefused(String),
    #[error("this broker has not been able to read the newest root key with its master key")]
    RootKeyMissing,
    #[error(
        "another master key also opens the database, and must not get the new root key: run `surety broker keys retire-masters` first"
    )]
    SeveralMasterKeys,
    #[error("the database has schema {found}, and this build knows up to {known}: upgrade Surety")]
    TooNew { found: i64, known: i64 },
    #[error(
        "the database has the older schema {found}, and nothing was changed: use the release that wrote it, or upgrade it first with `surety broker serve`"
    )]
    TooOld { found: i64 },
    #[error("{0} cannot be read or written: the database is damaged, or from a newer release")]
    Corrupt(&'static str),
}

impl StoreError {
    pub(crate) fn unavailable(error: impl std::error::Error) -> Self {
        Self::Unavailable(surety_base::causes(&error))
    }
}
