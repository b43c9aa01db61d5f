//! What `surety login` keeps for later commands, and refreshing its token.

use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use surety_base::settings::Format;
use surety_base::settings::file::read_json;
use surety_base::{Secret, Timestamp};
use surety_cli::failure::{Failure, Result};
use surety_cli::files::{user_folder, write_json, wrong};
use surety_net::oauth::client::{Refresh, Session};

pub(crate) const LOGIN: &str = "login.json";
/// A token is refreshed this long before it expires, or in the last quarter of a shorter life.
const MARGIN_SECONDS: f64 = 60.0;
/// A timer stands still while a laptop sleeps, so a long command looks at the clock this often.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
pub(crate) struct SavedLogin {
    format: Format,
    pub(crate) url: String,
    pub(crate) ca_pem: String,
    #[serde(serialize_with = "Secret::reveal")]
    pub(crate) token: Secret,
    #[serde(default)]
    refresh: Option<Refresh>,
}

#[derive(Deserialize)]
struct Lifetime {
    iat: Option<f64>,
    exp: f64,
}

impl SavedLogin {
    pub(crate) fn new(url: String, ca_pem: String, Session { token, refresh }: Session) -> Self {
        Self { format: Format, url, ca_pem, token, refresh }
    }

    pub(crate) fn load(file: &str) -> Result<Option<Self>> {
        Ok(path(file).map_or(Ok(None), |path| read_json(&path))?)
    }

    /// Waits for a refresh that is under way, which would otherwise put the earlier login back.
    pub(crate) async fn save_as(&self, file: &str) -> Result<PathBuf> {
        // Before the first login nothing can be refreshing, and the folder for the lock may not exist.
        let _held = if path(file)?.exists() { Some(lock(file).await?) } else { None };
        self.write(file)
    }

    fn write(&self, file: &str) -> Result<PathBuf> {
        let path = path(file)?;
        write_json(&path, self)?;
        Ok(path)
    }

    /// With a new token, if this one is about to expire. A token that still works outlasts a failure at the issuer.
    pub(crate) async fn fresh(mut self, file: &str, login_command: &str) -> Result<Self> {
        match self.refresh_if_due(file).await {
            Err(why) if self.seconds_left().is_none_or(|(left, _)| left <= 0.0) => {
                Err(why.within(format!(
                    "the token has expired, so run `{login_command}`. It could not be refreshed"
                )))
            }
            _ => Ok(self),
        }
    }

    /// Gives `use_token` each new token for as long as the command runs.
    pub(crate) fn keep_fresh(mut self, file: String, use_token: impl Fn(Secret) + Send + 'static) {
        tokio::spawn(async move {
            let mut pause = CHECK_INTERVAL;
            while self.refresh.is_some() {
                tokio::time::sleep(pause).await;
                pause =
                    CHECK_INTERVAL * if self.refresh_if_due(&file).await.is_ok() { 1 } else { 8 };
                use_token(self.token.clone());
            }
        });
    }

    /// Commands take turns, since an issuer may end a session whose refresh token it gets twice.
    async fn refresh_if_due(&mut self, file: &str) -> Result<()> {
        if !self.is_due() {
            return Ok(());
        }
        let _held = lock(file).await?;
        // Another command may have refreshed it meanwhile. If another login has replaced it, this one goes on unsaved.
        let saved = Self::load(file)?.filter(|it| it.is_like(self));
        let is_saved = saved.map(|it| *self = it).is_some();
        let is_due = self.is_due();
        let Some(refresh) = self.refresh.as_mut().filter(|_| is_due) else { return Ok(()) };
        let redeemed = refresh.redeem().await.map(|token| self.token = token);
        if is_saved {
            self.write(file)?;
        }
        Ok(redeemed?)
    }

    fn is_like(&self, other: &Self) -> bool {
        let refreshes = self.refresh.as_ref().zip(other.refresh.as_ref());
        self.url == other.url
            && self.user() == other.user()
            && refreshes.is_some_and(|(own, its)| own.is_like(its))
    }

    fn is_due(&self) -> bool {
        self.refresh.is_some()
            && self.seconds_left().is_some_and(|(left, life)| left < MARGIN_SECONDS.min(life / 4.0))
    }

    /// What is left of the token's life, and all of that.
    fn seconds_left(&self) -> Option<(f64, f64)> {
        let Lifetime { iat, exp } =
            jsonwebtoken::dangerous::insecure_decode_claims(self.token.expose()).ok()?;
        Some((exp - Timestamp::now().unix_millis() as f64 / 1000.0, exp - iat.unwrap_or(0.0)))
    }

    fn user(&self) -> Option<[Option<serde_json::Value>; 3]> {
        let claims: serde_json::Value =
            jsonwebtoken::dangerous::insecure_decode_claims(self.token.expose()).ok()?;
        Some(["iss", "sub", "upn"].map(|name| claims.get(name).cloned()))
    }
}

async fn lock(file: &str) -> Result<File> {
    let lock = path(file)?.with_extension("lock");
    let held = File::create(&lock).map_err(wrong(&lock))?;
    let locking = tokio::task::spawn_blocking(move || held.lock().map(|()| held));
    locking.await.map_err(Failure::unavailable)?.map_err(wrong(&lock))
}

fn path(file: &str) -> Result<PathBuf> {
    let folder = user_folder("XDG_CONFIG_HOME", ".config");
    Ok(folder
        .ok_or_else(|| Failure::usage("there is nowhere to keep the token: set HOME"))?
        .join(file))
}
