use surety_base::settings::SettingsError;
use surety_base::settings::file::FileError;
use surety_base::{Code, Refusal};

use crate::archive::ArchiveError;

/// Why a project or an agent could not be loaded or edited.
#[derive(Debug, thiserror::Error)]
pub enum ProjectError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Settings(#[from] SettingsError),
    /// The change that was asked for does not fit the file.
    #[error("{0}")]
    Edit(String),
    /// The source of an import does not offer what was asked for.
    #[error("{0}")]
    NoSuchTool(String),
}

pub(crate) type Result<T> = std::result::Result<T, ProjectError>;

impl From<ProjectError> for Refusal {
    fn from(error: ProjectError) -> Self {
        match error {
            ProjectError::File(error) => error.into(),
            ProjectError::Settings(error) => error.into(),
            ProjectError::Edit(why) => Self::new(Code::InvalidRequest, why),
            ProjectError::NoSuchTool(why) => Self::new(Code::NotFound, why),
        }
    }
}

impl From<ArchiveError> for Refusal {
    fn from(error: ArchiveError) -> Self {
        Self::new(Code::InvalidProject, error)
    }
}
