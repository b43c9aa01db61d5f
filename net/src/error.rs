use surety_base::{Code, Fault, Refusal, causes};

/// Why a request gave no answer.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ClientError {
    /// The other side answered, and said no.
    #[error(transparent)]
    Refused(Refusal),
    /// No usable answer came. The request may have taken effect all the same.
    #[error("{0}")]
    Unreachable(String),
    /// An address, certificate or token given to the client cannot be used.
    #[error("{0}")]
    Unusable(String),
    /// Only a workload presents a certificate.
    #[doc(hidden)]
    #[error("by the broker's clock, this identity's certificate is not valid now")]
    CertificateOutOfDate,
}

impl ClientError {
    /// Whether the same request could succeed later.
    pub fn is_temporary(&self) -> bool {
        match self {
            Self::Refused(refusal) => refusal.code.fault() == Fault::Unavailable,
            Self::Unreachable(_) | Self::CertificateOutOfDate => true,
            Self::Unusable(_) => false,
        }
    }

    /// The broker's reason, if it gave one.
    pub fn code(&self) -> Option<&Code> {
        match self {
            Self::Refused(refusal) => Some(&refusal.code),
            _ => None,
        }
    }

    #[doc(hidden)]
    pub fn unreachable(error: impl std::error::Error) -> Self {
        Self::Unreachable(causes(&error))
    }

    #[doc(hidden)]
    pub fn unusable(error: impl std::error::Error) -> Self {
        Self::Unusable(causes(&error))
    }
}

impl From<ClientError> for Refusal {
    fn from(error: ClientError) -> Self {
        match error {
            ClientError::Refused(refusal) => refusal,
            ClientError::Unreachable(why) => Self::new(Code::Unavailable, why),
            ClientError::CertificateOutOfDate => Self::new(Code::Unavailable, error),
            ClientError::Unusable(why) => Self::new(Code::InvalidRequest, why),
        }
    }
}
