//! A project's folder: `surety.toml`, `policies/`, `shadow/`, `profiles/` and `agents/`.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use surety_protocol::admin::Installation;
use surety_protocol::bundle::{Bundle, POLICY_FOLDER, PROFILE_FOLDER, SHADOW_FOLDER};
use surety_protocol::definition::Definition;
use surety_protocol::manifest::MANIFEST_FILE;
use surety_protocol::project::{PROJECT_FILE, Project};

use crate::failure::Result;
use crate::files::{folder_of, read_bytes, read_source, read_text, wrong};
use crate::output::notice;
use crate::overrides::{self, Override};

pub(crate) struct ProjectFolder {
    pub(crate) settings: Project,
    pub(crate) bundle: Bundle,
    pub(crate) definitions: Vec<Definition>,
}

impl ProjectFolder {
    pub(crate) fn load(folder: &Path, overrides: &[Override]) -> Result<Self> {
        let path = folder.join(PROJECT_FILE);
        if !path.is_file() {
            return Err(wrong(folder)(format!(
                "there is no `{PROJECT_FILE}` here: name a project's folder"
            )));
        }
        let source =
            overrides::apply(&path.display().to_string(), &read_source(&path)?, overrides)?;
        let settings = Project::parse(&source)?;
        let mut bundle = Bundle::default();
        bundle.insert(PROJECT_FILE, source.text());
        for (name, service) in &settings.services {
            for (key, file) in service.certificate_files() {
                let wrong = |why: String| source.error(&["services", name.as_str(), key], why);
                let pem =
                    read_text(&folder.join(file.as_str())).map_err(|why| wrong(why.to_string()))?;
                // Whoever may read the ledger may read the bundle.
                if pem.contains("PRIVATE KEY") {
                    return Err(wrong(format!(
                        "`{file}` holds a private key: keep only the certificates in it"
                    ))
                    .into());
                }
                bundle.insert(file.as_str(), &pem);
            }
        }
        for kind in [POLICY_FOLDER, SHADOW_FOLDER, PROFILE_FOLDER] {
            for path in files(folder, kind)? {
                insert(&mut bundle, kind, &path)?;
            }
        }
        let agents = entries(&folder.join("agents"))?.into_iter().filter(|path| path.is_dir());
        let definitions = agents.map(|agent| load_definition(&agent)).collect::<Result<_>>()?;
        Ok(Self { settings, bundle, definitions })
    }

    /// Adds a profile that is kept outside the project.
    pub(crate) fn add_profile(&mut self, path: &Path) -> Result<()> {
        insert(&mut self.bundle, PROFILE_FOLDER, path)
    }

    pub(crate) fn installation(self, dry_run: bool) -> Installation {
        let definitions =
            self.definitions.iter().map(|definition| definition.contents().clone()).collect();
        Installation { bundle: Some(self.bundle), definitions, dry_run }
    }
}

/// From an agent's folder, or its `agent.toml`.
pub(crate) fn load_definition(path: &Path) -> Result<Definition> {
    let manifest = if path.is_file() { path.to_owned() } else { path.join(MANIFEST_FILE) };
    if !manifest.is_file() {
        return Err(wrong(path)(format!(
            "there is no `{MANIFEST_FILE}` here: name an agent's folder"
        )));
    }
    let folder = folder_of(&manifest);
    Ok(Definition::assemble(&read_source(&manifest)?, |file| {
        read_bytes(&folder.join(file.as_str()))
    })?)
}

/// Nothing is left out silently, since a missing `forbid` would widen what is allowed.
pub(crate) fn files(project: &Path, (subfolder, extension): (&str, &str)) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in entries(&project.join(subfolder))? {
        if path.is_dir() {
            return Err(wrong(&path)(format!(
                "folders inside `{subfolder}` are not read: move its files up"
            )));
        } else if path.to_string_lossy().to_ascii_lowercase().ends_with(extension) {
            files.push(path);
        } else {
            notice(&format!(
                "warning: {} is left out, as its name does not end in `{extension}`",
                path.display()
            ));
        }
    }
    Ok(files)
}

fn insert(bundle: &mut Bundle, (subfolder, extension): (&str, &str), path: &Path) -> Result<()> {
    let name =
        format!("{subfolder}{}{extension}", path.file_stem().unwrap_or_default().to_string_lossy());
    if bundle.files().contains_key(&name) {
        return Err(wrong(path)(format!("the project already has `{name}`: rename one")));
    }
    bundle.insert(name, &read_text(path)?);
    Ok(())
}

/// A folder's entries in order, less hidden ones. A missing folder has none.
fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let listing = match folder.read_dir() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        listing => listing.map_err(wrong(folder))?,
    };
    let mut paths = Vec::new();
    for entry in listing {
        let entry = entry.map_err(wrong(folder))?;
        if !entry.file_name().to_string_lossy().starts_with('.') {
            paths.push(entry.path());
        }
    }
    paths.sort();
    Ok(paths)
}
