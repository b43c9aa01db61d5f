//! The state folder of `surety dev`, through which other commands find it.

use std::collections::BTreeMap;
use std::fs::{DirBuilder, File, TryLockError};
use std::net::Ipv4Addr;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use surety_base::settings::file::read_json;
use surety_base::{AgentName, Code, Name, Secret};
use surety_cli::failure::{Failure, Result};
use surety_cli::files::{write_json, write_public, wrong};
use surety_cli::serving::listen;
use surety_project::project::find;
use tokio::net::TcpListener;
use url::Url;

pub(crate) const STATE_FOLDER: &str = ".surety";
const READY_FILE: &str = "dev.json";
const PORTS_FILE: &str = "ports.json";
const LOCK_FILE: &str = "dev.lock";

/// What `dev` prints when it is ready, and leaves for other commands.
#[derive(Serialize, Deserialize)]
pub(crate) struct Ready {
    pub(crate) url: String,
    pub(crate) ca: PathBuf,
    pub(crate) jwks: String,
    pub(crate) console: String,
    /// It lets a browser sign in there.
    pub(crate) console_link: String,
    pub(crate) mcp: Option<String>,
    /// Printing these is their purpose, and only this `dev` accepts them.
    pub(crate) tokens: BTreeMap<Name, String>,
    pub(crate) default_user: Name,
    /// The address of each sample service that it started.
    pub(crate) samples: BTreeMap<Name, String>,
    pub(crate) gateways: BTreeMap<AgentName, String>,
    pub(crate) state: PathBuf,
}

impl Ready {
    /// `None` unless a `dev` is running in `state` and is ready.
    pub(crate) fn find(state: &Path) -> Result<Option<Self>> {
        let running =
            File::open(state.join(LOCK_FILE)).is_ok_and(|lock| lock.try_lock_shared().is_err());
        Ok(if running { read_json(&state.join(READY_FILE))? } else { None })
    }

    pub(crate) fn has_gateway_at(&self, url: &Url) -> bool {
        let mut own = self.gateways.values().filter_map(|it| Url::parse(it).ok());
        // Its gateways also answer as `localhost`.
        own.any(|it| {
            it.origin() == url.origin()
                || (url.host_str() == Some("localhost") && it.port() == url.port())
        })
    }

    pub(crate) fn token(&self, user: Option<&str>) -> Result<Secret> {
        let token = find(&self.tokens, user.unwrap_or(self.default_user.as_str()), "user");
        token.map(Secret::new).map_err(|why| Failure::usage(why).within("--as"))
    }
}

pub(super) struct State {
    pub(super) folder: PathBuf,
    /// Kept across restarts, because tokens and granted calls hold addresses.
    ports: BTreeMap<String, u16>,
    _lock: File,
}

impl State {
    pub(super) fn open(folder: &Path) -> Result<Self> {
        if !folder.exists() {
            DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(wrong(folder))?;
            write_public(&folder.join(".gitignore"), "*\n")?;
        }
        let folder = folder.canonicalize().map_err(wrong(folder))?;
        let lock = File::create(folder.join(LOCK_FILE)).map_err(wrong(&folder))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                let fix = "stop it, or choose another folder with `--state`";
                let message =
                    format!("`surety dev` is already running in {}: {fix}", folder.display());
                return Err(Failure::new(Code::WrongState, message));
            }
            locked => locked.map_err(wrong(&folder))?,
        }
        let ready = folder.join(READY_FILE);
        if ready.exists() {
            std::fs::remove_file(&ready).map_err(wrong(&ready))?;
        }
        Ok(Self {
            ports: read_json(&folder.join(PORTS_FILE))?.unwrap_or_default(),
            folder,
            _lock: lock,
        })
    }

    /// The loopback port that `server` had last time, or else a free one.
    pub(super) async fn listen(&mut self, server: &str) -> Result<TcpListener> {
        let last = self.ports.get(server).copied().unwrap_or(0);
        let listener = match listen((Ipv4Addr::LOCALHOST, last).into()).await {
            Ok(listener) => listener,
            Err(_) => listen((Ipv4Addr::LOCALHOST, 0).into()).await?,
        };
        self.ports
            .insert(server.to_owned(), listener.local_addr().map_err(Failure::unavailable)?.port());
        Ok(listener)
    }

    pub(super) fn announce(&self, ready: &Ready) -> Result<()> {
        write_json(&self.folder.join(PORTS_FILE), &self.ports)?;
        write_json(&self.folder.join(READY_FILE), ready)
    }
}
