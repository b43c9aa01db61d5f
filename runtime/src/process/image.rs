//! A process agent's files, checked and then held in memory for all of its runs.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};

use futures_util::{StreamExt, stream};
use surety_base::{Code, Digest, Refusal};
use surety_project::archive::{AGENT_FOLDER, ArchiveError, CA_FILE, Listing, piece};
use surety_project::definition::Definition;
use surety_project::manifest::ProcessSettings;
use tokio::sync::Mutex;

use crate::RuntimeError;
use crate::launcher::{Launcher, SandboxSpec, Unpacked};

const CONCURRENT_FETCHES: usize = 4;
/// SDKs refuse to start without a key. The runtime drops it from each request.
const PLACEHOLDER_KEY: &str = "surety-placeholder";
/// The system's own variables override these, and the manifest's override both.
const USUAL_ENV: [(&str, &str); 9] = [
    ("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"),
    ("LANG", "C.UTF-8"),
    ("USER", "agent"),
    ("OPENAI_API_KEY", PLACEHOLDER_KEY),
    ("ANTHROPIC_API_KEY", PLACEHOLDER_KEY),
    // Telemetry would only be refused, and each refusal is a step and an alert.
    ("OPENAI_AGENTS_DISABLE_TRACING", "1"),
    ("DO_NOT_TRACK", "1"),
    ("PYTHONUNBUFFERED", "1"),
    // So that a set of texts has one order in every start, which a resumed run needs.
    ("PYTHONHASHSEED", "0"),
];
const CA_VARIABLES: [&str; 5] = [
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "AWS_CA_BUNDLE",
];

/// The trees that are in memory. Releases and agents with the same system share it.
pub(crate) struct Images {
    launcher: Arc<Launcher>,
    trees: Mutex<HashMap<Digest, Weak<Tree>>>,
}

pub(crate) struct Image {
    pub(super) definition: Definition,
    pub(super) launcher: Arc<Launcher>,
    settings: ProcessSettings,
    system: Arc<Tree>,
    agent: Arc<Tree>,
}

struct Tree {
    unpacked: Unpacked,
    bytes: u64,
    /// Compressed, and kept only for an agent's own folder, so that its next release fetches just what has changed.
    pieces: HashMap<Digest, Vec<u8>>,
}

impl Images {
    pub(crate) async fn start() -> Result<Self, RuntimeError> {
        Ok(Self { launcher: Launcher::start().await?.into(), trees: Mutex::default() })
    }

    pub(crate) async fn failure(&self) -> RuntimeError {
        self.launcher.failure().await
    }

    /// `fetch` gives a compressed piece. Nothing of it is used before its digest has been checked here.
    pub(crate) async fn load<F: Future<Output = Result<Vec<u8>, RuntimeError>>>(
        &self,
        definition: Definition,
        fetch: impl Fn(Digest) -> F,
    ) -> Result<Image, RuntimeError> {
        let (archive, settings) = definition
            .archive()
            .zip(definition.manifest().process.clone())
            .ok_or_else(|| {
            RuntimeError::Refused(Refusal::new(Code::InvalidRequest, "this is no process agent"))
        })?;
        let system = self.tree(archive.system.listing, false, &fetch).await?;
        let agent = self.tree(archive.agent, true, &fetch).await?;
        Ok(Image { definition, launcher: self.launcher.clone(), settings, system, agent })
    }

    async fn tree<F: Future<Output = Result<Vec<u8>, RuntimeError>>>(
        &self,
        digest: Digest,
        keeps_pieces: bool,
        fetch: &impl Fn(Digest) -> F,
    ) -> Result<Arc<Tree>, RuntimeError> {
        let mut trees = self.trees.lock().await;
        trees.retain(|_, tree| tree.strong_count() > 0);
        if let Some(tree) = trees.get(&digest).and_then(Weak::upgrade) {
            return Ok(tree);
        }
        let compressed = fetch(digest).await?;
        let listing = checked(move || Listing::open(digest, &compressed)).await?;
        let others = &trees.values().filter_map(Weak::upgrade).collect::<Vec<_>>();
        let open = |digest: Digest| async move {
            let compressed = match others.iter().find_map(|it| it.pieces.get(&digest)) {
                Some(known) => known.clone(),
                None => fetch(digest).await?,
            };
            checked(move || Ok((digest, piece::open(digest, &compressed)?, compressed))).await
        };
        let (mut channel, mut pieces) = (self.launcher.unpack(&listing).await?, HashMap::new());
        let mut opened =
            stream::iter(listing.pieces.clone()).map(open).buffered(CONCURRENT_FETCHES);
        while let Some((digest, plain, compressed)) = opened.next().await.transpose()? {
            channel.send(&plain).await?;
            pieces.extend(keeps_pieces.then_some((digest, compressed)));
        }
        let tree =
            Arc::new(Tree { unpacked: channel.unpacked().await?, bytes: listing.bytes(), pieces });
        trees.insert(digest, Arc::downgrade(&tree));
        Ok(tree)
    }
}

impl Image {
    /// All of a sandbox that is the same for every run.
    pub(super) fn sandbox(&self) -> SandboxSpec {
        let defaults =
            self.definition.archive().map(|it| it.system.defaults.clone()).unwrap_or_default();
        let owned = |(name, value): (&str, &str)| (name.to_owned(), value.to_owned());
        let mut env: BTreeMap<_, _> = USUAL_ENV.map(owned).into();
        env.extend(defaults.env);
        env.extend(
            CA_VARIABLES
                .map(|name| (name, CA_FILE))
                .into_iter()
                .chain([("HOME", "/tmp"), ("SURETY_MCP_URL", super::door::MCP_URL)])
                .map(owned),
        );
        env.extend(self.settings.env.clone());
        SandboxSpec {
            system: self.system.unpacked.path.clone(),
            agent: self.agent.unpacked.path.clone(),
            shared_bytes: self.system.bytes + self.agent.bytes,
            command: Some(self.settings.command.clone())
                .filter(|it| !it.is_empty())
                .unwrap_or(defaults.command),
            env,
            working_folder: defaults.working_folder.unwrap_or(AGENT_FOLDER.to_owned()),
            max_processes: self.settings.max_processes.get(),
            ..SandboxSpec::default()
        }
    }
}

async fn checked<T: Send + 'static>(
    check: impl FnOnce() -> Result<T, ArchiveError> + Send + 'static,
) -> Result<T, RuntimeError> {
    let result = tokio::task::spawn_blocking(check).await.map_err(RuntimeError::unavailable)?;
    result.map_err(|why| RuntimeError::Refused(Refusal::new(Code::NotReleased, why)))
}
