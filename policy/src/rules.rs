use std::collections::BTreeMap;

use jsonschema::{PatternOptions, Validator};
use surety_protocol::bundle::Bundle;
use surety_protocol::project::Project;
use surety_protocol::settings::SettingsError;
use surety_protocol::{CapabilityName, Digest};

use crate::cedar::Policies;

/// One bundle's project and policies, checked and ready to decide with.
pub struct Rules {
    pub(crate) project: Project,
    pub(crate) schemas: BTreeMap<CapabilityName, Validator>,
    pub(crate) policies: Policies,
    version: Digest,
}

impl Rules {
    pub fn compile(bundle: &Bundle) -> Result<Self, SettingsError> {
        let project = bundle.project()?;
        let mut schemas = BTreeMap::new();
        for (name, capability) in &project.capabilities {
            // This regex engine takes linear time, whatever text an agent sends.
            let options = jsonschema::options().with_pattern_options(PatternOptions::regex());
            let options = options.should_validate_formats(true).offline();
            let schema = options.build(&capability.arguments).map_err(|error| {
                let place = error.instance_path();
                bundle.project_source().error(
                    &["capabilities", name.as_str(), "arguments"],
                    format!("this is not a usable JSON Schema: at `{place}`, {error}"),
                )
            })?;
            schemas.insert(name.clone(), schema);
        }
        let policies = Policies::parse(bundle, &project)?;
        Ok(Self { project, schemas, policies, version: bundle.digest() })
    }

    pub fn project(&self) -> &Project {
        &self.project
    }

    pub fn version(&self) -> Digest {
        self.version
    }
}
