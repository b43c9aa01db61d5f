//! `surety agent diff`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::Serialize;
use serde_json::{Value, json};
use surety_base::{CapabilityName, Code, Digest};
use surety_cli::failure::Result;
use surety_cli::output::{Output, one_line, or_dash};
use surety_client::{Client, ClientError};
use surety_project::archive::local::LocalPieces;
use surety_project::archive::{Entry, Listing};
use surety_project::definition::Definition;
use surety_project::diff::unified;
use surety_project::folder::load_with_pieces;

use crate::connection::Connection;

/// Shown apart from the other settings.
const OWN_SECTIONS: [&str; 2] = ["capabilities", "model"];
const SHOWN_SYSTEM_FILES: usize = 20;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The old definition's folder and the new one's. One alone is compared with its latest release
    #[arg(num_args = 0..=2, value_name = "DIR")]
    dirs: Vec<PathBuf>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Serialize)]
struct Diff {
    /// None for an agent with no release.
    old: Option<Digest>,
    new: Digest,
    gained: Vec<CapabilityName>,
    lost: Vec<CapabilityName>,
    model: Option<Change>,
    /// As a unified diff.
    prompt: Option<String>,
    code: Option<Change>,
    settings: Vec<Change>,
    files: Vec<Change>,
    /// Of a process agent, as are the rest.
    packages: Vec<Change>,
    /// Its interpreter, libraries and packages, file by file.
    system_files: Vec<Change>,
}

/// What a process agent's archive holds. For another agent it is empty.
#[derive(Default)]
struct Contents {
    packages: BTreeMap<String, Value>,
    system: BTreeMap<String, Value>,
    own: BTreeMap<String, Value>,
}

#[derive(Serialize)]
struct Change {
    name: String,
    old: Value,
    new: Value,
}

pub(super) async fn execute(Args { mut dirs, connection }: Args, output: Output) -> Result<()> {
    let (mut pieces, mut broker) = (LocalPieces::default(), None);
    let new = load_with_pieces(&dirs.pop().unwrap_or(".".into()), &mut pieces)?;
    let old = match dirs.pop() {
        Some(dir) => Some(load_with_pieces(&dir, &mut pieces)?),
        None => {
            match broker.insert(connection.client().await?).released(&new.manifest().name).await {
                Err(ClientError::Refused(why)) if why.code == Code::NotReleased => None,
                released => Some(Definition::from_files(released?)?),
            }
        }
    };
    let mut diff = Diff::between(old.as_ref(), &new);
    let (before, after) = (
        Contents::of(old.as_ref(), &pieces, broker.as_ref()).await?,
        Contents::of(Some(&new), &pieces, None).await?,
    );
    diff.packages = changes(&before.packages, &after.packages);
    diff.system_files = changes(&before.system, &after.system);
    diff.files.extend(changes(&before.own, &after.own));
    let started = |it: &Definition| json!(it.archive().map(|it| &it.system.defaults));
    let (old, new) = (old.as_ref().map_or(Value::Null, started), started(&new));
    diff.settings.extend((old != new).then(|| Change {
        name: "the system's own command and environment".to_owned(),
        old,
        new,
    }));
    output.result(&diff, || diff.describe());
    Ok(())
}

impl Contents {
    /// With a `broker`, the listings come from there.
    async fn of(
        definition: Option<&Definition>,
        local: &LocalPieces,
        broker: Option<&Client>,
    ) -> Result<Self> {
        let Some(archive) = definition.and_then(Definition::archive) else {
            return Ok(Self::default());
        };
        let files = async |digest| {
            let listing = match broker {
                Some(broker) => Listing::open(digest, &broker.piece(digest).await?)?,
                None => local.listing(digest)?,
            };
            let described = listing.entries.into_iter().filter_map(|(path, entry)| match entry {
                Entry::Folder => None,
                Entry::Link(target) => Some((path, json!(format!("a link to {target}")))),
                Entry::File { size, executable, digest } => Some((
                    path,
                    json!(format!(
                        "{digest} ({size} bytes{})",
                        if executable { ", executable" } else { "" }
                    )),
                )),
            });
            Result::Ok(described.collect())
        };
        let packages = archive
            .system
            .packages
            .iter()
            .map(|(name, version)| (name.clone(), json!(version)))
            .collect();
        Ok(Self {
            packages,
            system: files(archive.system.listing).await?,
            own: files(archive.agent).await?,
        })
    }
}

fn changes(old: &BTreeMap<String, Value>, new: &BTreeMap<String, Value>) -> Vec<Change> {
    let names: BTreeSet<_> =
        old.keys().chain(new.keys()).filter(|it| old.get(*it) != new.get(*it)).collect();
    names
        .into_iter()
        .map(|name| Change {
            name: name.clone(),
            old: json!(old.get(name)),
            new: json!(new.get(name)),
        })
        .collect()
}

impl Diff {
    fn between(old: Option<&Definition>, new: &Definition) -> Self {
        let change = |name: &str, part: &dyn Fn(&Definition) -> Value| {
            Some(Change {
                name: name.to_owned(),
                old: old.map_or(Value::Null, part),
                new: part(new),
            })
            .filter(|change| change.old != change.new)
        };
        let hashed = |bytes: Option<&[u8]>| {
            json!(bytes.map(|bytes| format!("{} ({} bytes)", Digest::of(bytes), bytes.len())))
        };
        let keys: BTreeSet<_> = old
            .into_iter()
            .chain([new])
            .filter_map(|it| it.manifest_values().as_object())
            .flat_map(|values| values.keys())
            .collect();
        let settings = keys.into_iter().filter(|key| !OWN_SECTIONS.contains(&key.as_str()));
        let (before, after) =
            (old.map(|it| it.manifest().declared()).unwrap_or_default(), new.manifest().declared());
        Self {
            old: old.map(Definition::digest),
            new: new.digest(),
            gained: after.difference(&before).cloned().collect(),
            lost: before.difference(&after).cloned().collect(),
            model: change("model", &|it| json!(it.manifest().model)),
            prompt: (old.and_then(Definition::prompt) != new.prompt()).then(|| {
                unified(
                    old.and_then(Definition::prompt).unwrap_or_default(),
                    new.prompt().unwrap_or_default(),
                )
            }),
            code: change("code", &|it| hashed(it.component())),
            settings: settings
                .filter_map(|key| change(key, &|it| json!(it.manifest_values().get(key))))
                .collect(),
            files: (old
                .into_iter()
                .chain([new])
                .flat_map(|it| &it.manifest().files)
                .collect::<BTreeSet<_>>()
                .into_iter())
            .filter_map(|path| change(path.as_str(), &|it| hashed(it.file(path))))
            .collect(),
            packages: Vec::new(),
            system_files: Vec::new(),
        }
    }

    fn describe(&self) -> String {
        if self.old == Some(self.new) {
            return format!("Nothing differs: both are {}.", self.new);
        }
        let changes = self
            .model
            .iter()
            .chain(&self.code)
            .chain(&self.settings)
            .chain(&self.files)
            .chain(&self.packages);
        let changes = changes.chain(self.system_files.iter().take(SHOWN_SYSTEM_FILES));
        let unshown = self.system_files.len().saturating_sub(SHOWN_SYSTEM_FILES);
        let lines = [format!("old   {}", or_dash(self.old)), format!("new   {}", self.new)]
            .into_iter()
            .chain(self.gained.iter().map(|name| format!("gains {name}")))
            .chain(self.lost.iter().map(|name| format!("loses {name}")))
            .chain(
                changes
                    .map(|Change { name, old, new }| one_line(&format!("{name}: {old} -> {new}"))),
            )
            .chain(
                (unshown > 0).then(|| {
                    format!("and {unshown} more files of the system, which `--json` lists")
                }),
            )
            .chain(self.prompt.iter().map(|diff| format!("prompt:\n{diff}")));
        lines.map(|line| line + "\n").collect()
    }
}
