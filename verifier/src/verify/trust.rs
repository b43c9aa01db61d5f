//! What a verifier trusts, and where it gets AMD's certificates and Intel's collateral.

use std::path::{Path, PathBuf};
use std::time::Duration;

use surety_attestation::{
    Code, Digest, Evidence, Expected, Kds, Profile, Roots, Status, Timestamp, Verdict, Verifier,
    der_items,
};
use surety_base::settings::file::{read_bytes, read_text};
use surety_cli::duration::parse_duration;
use surety_cli::failure::{Failure, Result};
use surety_cli::files::{user_folder, wrong};
use tokio::runtime::{Handle, RuntimeFlavor};

use super::bundles::{files_at, read_items};

#[derive(clap::Args)]
#[command(next_help_heading = "Trust")]
pub struct Trust {
    /// Also trust these root certificates: files or a folder. AMD's, Intel's and AWS's are built in
    #[arg(long = "root", global = true, value_name = "FILE")]
    roots: Vec<PathBuf>,
    /// Revocation lists
    #[arg(long = "crl", global = true, value_name = "FILE")]
    lists: Vec<PathBuf>,
    /// Read SEV-SNP reports of this newer version as if they were version 5
    #[arg(long = "accept-version", global = true, value_name = "N")]
    versions: Vec<u32>,
    /// Fetch nothing: use only the given certificates and the cache
    #[arg(long, global = true)]
    offline: bool,
    /// A mirror of AMD's key distribution service, or of Intel's collateral service
    #[arg(long, global = true, env = "SURETY_KDS_URL", value_name = "URL")]
    kds_url: Option<String>,
    /// Where fetched certificates are kept [default: ~/.cache/surety/kds]
    #[arg(long, global = true, env = "SURETY_KDS_CACHE", value_name = "DIR")]
    kds_cache: Option<PathBuf>,
    /// How long to wait when the key service asks for a pause
    #[arg(long, global = true, default_value = "30s", value_parser = parse_duration, value_name = "TIME")]
    timeout: Duration,
}

/// A verifier, with what it needs from files and the network.
pub struct Checker {
    pub(super) verifier: Verifier,
    pub(super) kds: Kds,
    pub(super) lists: Vec<u8>,
    /// The digest of the profile's text.
    pub(super) profile: Option<Digest>,
    pub(super) is_conclusive: bool,
}

impl Trust {
    pub fn checker(&self) -> Result<Checker> {
        let mut roots =
            self.versions.iter().copied().fold(Roots::built_in(), Roots::with_report_version);
        for path in &self.roots.iter().map(|it| files_at(it)).collect::<Result<Vec<_>>>()?.concat()
        {
            roots = roots
                .with(&read_bytes(path).map_err(wrong(path))?)
                .map_err(|why| wrong(path)(why.message))?;
        }
        let mirror = self.kds_url.iter().filter(|url| !url.is_empty());
        let kds = mirror
            .into_iter()
            .try_fold(Kds::default(), |kds, url| kds.with_mirror(url))?
            .with_patience(self.timeout);
        let kds = self
            .cache()
            .into_iter()
            .fold(if self.offline { kds.offline() } else { kds }, Kds::with_cache);
        Ok(Checker {
            verifier: Verifier::new(roots),
            kds,
            lists: read_items(&self.lists)?.concat(),
            profile: None,
            is_conclusive: false,
        })
    }

    pub(super) fn cache(&self) -> Option<PathBuf> {
        self.kds_cache
            .clone()
            .or_else(|| Some(user_folder("XDG_CACHE_HOME", ".cache")?.join("kds")))
    }
}

impl Checker {
    pub(super) fn with_profile(self, path: &Path) -> Result<Self> {
        let text = read_text(path)?;
        let profile = Profile::parse(&path.display().to_string(), &text)
            .map_err(|error| Failure::new(Code::InvalidProject, error))?;
        Ok(Self {
            is_conclusive: profile.is_conclusive(),
            verifier: self.verifier.with_profile(profile),
            profile: Some(Digest::of(text)),
            ..self
        })
    }

    pub async fn judge(
        &self,
        mut evidence: Evidence,
        expected: &Expected,
        at: Timestamp,
    ) -> Verdict {
        match der_items(&evidence.revocation_lists) {
            Ok(own) => evidence.revocation_lists = [own.concat(), self.lists.clone()].concat(),
            Err(why) => return Verdict::unreadable(why),
        }
        let needs_list = self.verifier.requires_amd_revocation_list();
        let completed =
            self.kds.complete(&mut evidence, self.verifier.roots(), at, needs_list).await;
        let judge = || self.verifier.judge(&evidence, expected, at);
        let mut verdict = match Handle::current().runtime_flavor() {
            // Let the server go on answering other requests while this one is verified.
            RuntimeFlavor::MultiThread => tokio::task::block_in_place(judge),
            _ => judge(),
        };
        if let (Status::Unavailable, Err(why), Some(reason)) =
            (verdict.status, completed, &mut verdict.reason)
        {
            reason.message = format!("{}; {}", reason.message, why.message);
        }
        verdict
    }
}
