//! What `surety login` keeps for later commands.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use surety_protocol::Secret;
use surety_protocol::settings::Format;

use crate::failure::{Failure, Result};
use crate::files::{read_json, user_folder, write_json};

#[derive(Serialize, Deserialize)]
pub(crate) struct SavedLogin {
    pub(crate) format: Format,
    pub(crate) url: String,
    pub(crate) ca_pem: String,
    #[serde(serialize_with = "Secret::reveal")]
    pub(crate) token: Secret,
}

impl SavedLogin {
    pub(crate) fn load() -> Result<Option<Self>> {
        path().map_or(Ok(None), |path| read_json(&path))
    }

    pub(crate) fn save(&self) -> Result<PathBuf> {
        let path =
            path().ok_or_else(|| Failure::usage("there is nowhere to keep the token: set HOME"))?;
        write_json(&path, self)?;
        Ok(path)
    }
}

fn path() -> Option<PathBuf> {
    Some(user_folder("XDG_CONFIG_HOME", ".config")?.join("login.json"))
}
