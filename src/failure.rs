use std::fmt::{self, Display};

use surety_broker::{StartError, StoreError};
use surety_client::ClientError;
use surety_hw_sim::SimulatorError;
use surety_protocol::settings::SettingsError;
use surety_protocol::{Code, Fault, Refusal};
use surety_runtime::RuntimeError;

pub(crate) type Result<T> = std::result::Result<T, Failure>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    Done,
    Refused,
    Usage,
    Waiting,
    Unavailable,
    /// The status of a command that was run for the user.
    Passed(u8),
}

impl Exit {
    pub(crate) fn code(self) -> u8 {
        match self {
            Self::Done => 0,
            Self::Refused => 1,
            Self::Usage => 2,
            Self::Waiting => 3,
            Self::Unavailable => 4,
            Self::Passed(status) => status,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) reason: Refusal,
    pub(crate) exit: Exit,
}

impl Failure {
    pub(crate) fn new(code: Code, message: impl Display) -> Self {
        Refusal::new(code, message).into()
    }

    pub(crate) fn usage(message: impl Display) -> Self {
        Self::new(Code::InvalidRequest, message)
    }

    pub(crate) fn unavailable(message: impl Display) -> Self {
        Self::new(Code::Unavailable, message)
    }

    /// Says where the failure comes from, such as a file or a flag.
    pub(crate) fn within(mut self, place: impl Display) -> Self {
        self.reason.message = format!("{place}: {}", self.reason.message);
        self
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason.message)
    }
}

impl From<Refusal> for Failure {
    fn from(reason: Refusal) -> Self {
        let exit = match reason.code.fault() {
            _ if reason.code == Code::SecondPersonRequired => Exit::Waiting,
            Fault::Invalid => Exit::Usage,
            Fault::Unavailable => Exit::Unavailable,
            _ => Exit::Refused,
        };
        Self { reason, exit }
    }
}

impl From<ClientError> for Failure {
    fn from(error: ClientError) -> Self {
        Refusal::from(error).into()
    }
}

impl From<RuntimeError> for Failure {
    fn from(error: RuntimeError) -> Self {
        Refusal::from(error).into()
    }
}

impl From<SettingsError> for Failure {
    fn from(error: SettingsError) -> Self {
        Self::new(Code::InvalidProject, error)
    }
}

impl From<SimulatorError> for Failure {
    fn from(error: SimulatorError) -> Self {
        match error {
            SimulatorError::InapplicableFault(..) => Self::usage(error),
            _ => Self::unavailable(error),
        }
    }
}

impl From<StartError> for Failure {
    fn from(error: StartError) -> Self {
        match error {
            StartError::Store(StoreError::Unavailable(_)) | StartError::WitnessSilent => {
                Self::unavailable(error)
            }
            StartError::Store(StoreError::Closed(_)) => Self::new(Code::RecoveryRequired, error),
            StartError::Store(StoreError::Occupied | StoreError::InUse) | StartError::NoNextCa => {
                Self::new(Code::WrongState, error)
            }
            _ => Self::usage(error),
        }
    }
}
