use std::io;
use std::path::PathBuf;

/// Why a simulator could not start or make evidence.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SimulatorError {
    /// A file could not be read or written.
    #[error("{}: {source}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What went wrong.
        source: io::Error,
    },
    /// The state folder holds something that this build did not write.
    #[error("{} is damaged or too new: delete it to make a new simulated machine", .0.display())]
    State(PathBuf),
    /// A key or certificate could not be made or used.
    #[error("the simulator could not make or use a key: {0}")]
    Key(String),
}

impl SimulatorError {
    pub(crate) fn file(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        |source| Self::File { path: path.into(), source }
    }

    pub(crate) fn key(error: impl std::fmt::Display) -> Self {
        Self::Key(error.to_string())
    }
}
