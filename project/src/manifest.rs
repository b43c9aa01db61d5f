//! `agent.toml`.

use std::collections::{BTreeMap, BTreeSet};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use serde::{Deserialize, Serialize};
use surety_base::settings::{Bounded, Format, RelativePath, SettingsError, Source};
use surety_base::{AgentName, CapabilityName, DataClass, PurposeName};
use surety_protocol::Narrowing;
use surety_protocol::runtime::limits::Limits;

pub const MANIFEST_FILE: &str = "agent.toml";

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    #[serde(default)]
    pub format: Format,
    pub name: AgentName,
    pub description: Option<String>,
    pub component: Option<RelativePath>,
    /// The model capability that the built-in loop asks, in place of a component.
    pub model: Option<CapabilityName>,
    /// In place of either: a program that runs as it is.
    pub process: Option<ProcessSettings>,
    /// In place of any of these: the agent stays outside.
    pub gateway: Option<GatewaySettings>,
    pub prompt: Option<RelativePath>,
    #[serde(default)]
    pub files: BTreeSet<RelativePath>,
    #[serde(default)]
    pub capabilities: BTreeSet<CapabilityName>,
    #[serde(default = "DataClass::usual_clearance")]
    pub clearance: DataClass,
    #[serde(default)]
    pub limits: Limits,
}

impl Manifest {
    pub fn check(&self, source: &Source) -> Result<(), SettingsError> {
        self.mistake().map_or(Ok(()), |(key, why)| Err(source.error(&[key], why)))
    }

    /// The wrong key, and why.
    fn mistake(&self) -> Option<(&'static str, &'static str)> {
        let kinds = [
            self.component.is_some(),
            self.model.is_some(),
            self.process.is_some(),
            self.gateway.is_some(),
        ];
        match kinds.into_iter().filter(|it| *it).count() {
            0 => Some((
                "name",
                "the setting `component` is missing: add it, or `model` for a prompt agent, or `[process]`, or `[gateway]`",
            )),
            1 if self.model.is_some() && self.prompt.is_none() => {
                Some(("model", "a model needs a `prompt`: name its file"))
            }
            1 if self.process.is_some() && self.prompt.is_some() => {
                Some(("prompt", "a process reads its prompt from its own folder: remove this"))
            }
            1 => Some(("process", self.process.as_ref()?.mistake()?)),
            _ => Some((
                "component",
                "keep just one of `component`, `model`, `[process]` and `[gateway]`; a component or a process lists its model in `capabilities`",
            )),
        }
    }

    /// All that it may call.
    pub fn declared(&self) -> BTreeSet<CapabilityName> {
        self.capabilities.iter().chain(&self.model).cloned().collect()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GatewaySettings {
    pub purpose: PurposeName,
    /// What each user hands to their outside agent.
    #[serde(default)]
    pub delegation: Narrowing,
    #[serde(default = "Bounded::of::<3600>")]
    pub window_seconds: Bounded<1, 86_400>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProcessSettings {
    /// An image may have its own.
    #[serde(default)]
    pub command: Vec<String>,
    /// A requirements file.
    pub python: Option<RelativePath>,
    /// A `package.json`.
    pub node: Option<RelativePath>,
    /// An OCI or Docker archive.
    pub image: Option<RelativePath>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// What is left out of the agent's folder, as the lines of a `.gitignore` would say it.
    #[serde(default)]
    pub exclude: Vec<String>,
    /// Limit on its processes and threads together.
    #[serde(default = "Bounded::of::<256>")]
    pub max_processes: Bounded<1, 4096>,
}

impl ProcessSettings {
    pub(crate) fn excluded(&self) -> Result<Gitignore, ignore::Error> {
        let mut patterns = GitignoreBuilder::new("");
        for line in &self.exclude {
            // To git, `./data` would name nothing.
            patterns.add_line(
                None,
                line.strip_prefix('.').filter(|it| it.starts_with('/')).unwrap_or(line),
            )?;
        }
        patterns.build()
    }

    fn mistake(&self) -> Option<&'static str> {
        let mut texts = self.command.iter().chain(self.env.keys()).chain(self.env.values());
        if self.image.is_some() == (self.python.is_some() || self.node.is_some()) {
            Some("say what it runs on: `python`, `node` or both, or else `image`")
        } else if self.command.is_empty() && self.image.is_none() {
            Some("the setting `command` is missing: add it, like `[\"python\", \"agent.py\"]`")
        } else if self.python.as_ref().is_some_and(|it| it.as_str().ends_with(".toml")) {
            Some(
                "`python` names a requirements file: write one with the line `.`, which installs this project",
            )
        } else if self.excluded().is_err() || self.exclude.iter().any(|it| it.contains('\\')) {
            Some(
                "write each item of `exclude` as a line of a `.gitignore`, with `/` between folders",
            )
        } else if self.env.keys().any(|name| name.is_empty() || name.contains('=')) {
            Some("a name in `env` cannot be empty or hold `=`")
        } else if texts.any(|it| it.contains('\0')) {
            Some("`command` and `env` cannot hold a NUL character")
        } else {
            None
        }
    }
}
