//! A project's folder: `surety.toml`, `policies/`, `shadow/`, `profiles/` and `agents/`.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use surety_base::settings::Source;
use surety_base::settings::file::{
    FileError, folder_of, read_bytes, read_json, read_source, read_text,
};
use surety_protocol::api::admin::Installation;
use surety_protocol::api::bundle::{
    Bundle, Folder, POLICY_FOLDER, PROFILE_FOLDER, PROJECT_FILE, SHADOW_FOLDER,
};
use surety_protocol::api::definition::Signature;

use crate::archive::local::{AgentFolder, BUILD_FILE, BUILD_FOLDER, LocalPieces};
use crate::definition::Definition;
use crate::error::Result;
use crate::manifest::{MANIFEST_FILE, Manifest};
use crate::overrides::{self, Override};
use crate::project::certificate_files;
use crate::project::checks::RawProject;
use crate::publisher::SIGNATURE_FILE;
use crate::{Project, ProjectError};

pub const AGENTS_FOLDER: &str = "agents";

pub struct ProjectFolder {
    pub settings: Project,
    /// `surety.toml`, with the overrides.
    pub source: Source,
    pub bundle: Bundle,
    pub definitions: Vec<Definition>,
    pub signatures: Vec<Signature>,
    pub pieces: LocalPieces,
}

impl ProjectFolder {
    pub fn load(folder: &Path, overrides: &[Override]) -> Result<Self> {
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
        for (setting, file) in settings.certificate_files() {
            let wrong = |why: String| source.error(&setting, why);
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
        for kind in [POLICY_FOLDER, SHADOW_FOLDER, PROFILE_FOLDER] {
            for path in files(folder, kind)? {
                insert(&mut bundle, kind, &path)?;
            }
        }
        let (mut definitions, mut signatures, mut pieces) =
            (Vec::new(), Vec::new(), LocalPieces::default());
        for agent in agent_folders(folder)? {
            definitions.push(load_with_pieces(&agent, &mut pieces)?);
            signatures.extend(load_signature(&agent)?);
        }
        Ok(Self { settings, source, bundle, definitions, signatures, pieces })
    }

    /// Every file and folder whose change could change the project. It need not be valid.
    pub fn inputs(folder: &Path) -> Vec<PathBuf> {
        let mut inputs = vec![folder.join(PROJECT_FILE)];
        for Folder { prefix: subfolder, .. } in [POLICY_FOLDER, SHADOW_FOLDER, PROFILE_FOLDER] {
            inputs.extend(entries(&folder.join(subfolder)).unwrap_or_default());
        }
        let project = read_source(&folder.join(PROJECT_FILE))
            .ok()
            .and_then(|source| source.parse::<RawProject>().ok());
        inputs.extend(
            project
                .iter()
                .flat_map(|it| certificate_files(&it.services, it.review.as_ref()))
                .map(|(_, file)| folder.join(file.as_str())),
        );
        for agent in entries(&folder.join(AGENTS_FOLDER)).unwrap_or_default() {
            let manifest = read_source(&agent.join(MANIFEST_FILE))
                .ok()
                .and_then(|source| source.parse::<Manifest>().ok());
            if let Some(own) = manifest.as_ref().and_then(|it| AgentFolder::of(&agent, it)) {
                let files = own.own_files().flatten().filter(|it| it.file_type().is_file());
                inputs.extend(files.map(|it| it.into_path()).chain(own.input_files()));
                inputs.push(agent.join(BUILD_FOLDER).join(BUILD_FILE));
            }
            let named = manifest
                .iter()
                .flat_map(|it| it.component.iter().chain(&it.prompt).chain(&it.files));
            inputs.extend(
                named.map(|file| file.as_str()).chain([MANIFEST_FILE]).map(|file| agent.join(file)),
            );
        }
        inputs
    }

    /// Adds a profile that is kept outside the project.
    pub fn add_profile(&mut self, path: &Path) -> Result<()> {
        insert(&mut self.bundle, PROFILE_FOLDER, path)
    }

    pub fn installation(&self, dry_run: bool) -> Installation {
        let definitions =
            self.definitions.iter().map(|definition| definition.contents().clone()).collect();
        Installation {
            bundle: Some(self.bundle.clone()),
            definitions,
            signatures: self.signatures.clone(),
            dry_run,
            ..Installation::default()
        }
    }
}

/// From an agent's folder, or its `agent.toml`.
pub fn manifest_path(path: &Path) -> Result<PathBuf> {
    let manifest = if path.is_file() { path.to_owned() } else { path.join(MANIFEST_FILE) };
    if manifest.is_file() {
        Ok(manifest)
    } else {
        Err(wrong(path)(format!("there is no `{MANIFEST_FILE}` here: name an agent's folder")))
    }
}

pub fn agent_folders(project: &Path) -> Result<Vec<PathBuf>> {
    Ok(entries(&project.join(AGENTS_FOLDER))?.into_iter().filter(|path| path.is_dir()).collect())
}

pub fn load_definition(path: &Path) -> Result<Definition> {
    load_with_pieces(path, &mut LocalPieces::default())
}

/// Adds the pieces of a process agent's archive to `pieces`.
pub fn load_with_pieces(path: &Path, pieces: &mut LocalPieces) -> Result<Definition> {
    let manifest = manifest_path(path)?;
    let source = read_source(&manifest)?;
    let settings: Manifest = source.parse()?;
    settings.check(&source)?;
    let archive = AgentFolder::of(folder_of(&manifest), &settings).map(|it| it.archive(pieces));
    let archive = archive.transpose().map_err(|why| source.error(&["process"], why))?;
    Ok(Definition::assemble(&source, |file| {
        if let Some(archive) = &archive {
            return serde_json::to_vec(archive).map_err(|why| why.to_string());
        }
        read_bytes(&folder_of(&manifest).join(file.as_str())).map_err(|error| match error.kind() {
            ErrorKind::NotFound if file.as_str().ends_with(".wasm") => {
                format!("{error}: run `surety agent build`")
            }
            _ => error.to_string(),
        })
    })?)
}

pub fn load_signature(path: &Path) -> Result<Option<Signature>> {
    Ok(read_json(&manifest_path(path)?.with_file_name(SIGNATURE_FILE))?)
}

/// Nothing is left out silently, since a missing `forbid` would widen what is allowed.
pub fn files(
    project: &Path,
    Folder { prefix: subfolder, extension }: Folder,
) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in all_entries(&project.join(subfolder))? {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        if name.starts_with('.') {
            // Beside a file, macOS leaves `._NAME`, and Emacs `.#NAME`.
            if name.ends_with(extension) && !name.starts_with("._") && !name.starts_with(".#") {
                return Err(wrong(&path)(format!(
                    "this would be left out, as it is hidden: rename it, or move it out of `{subfolder}`"
                )));
            }
        } else if path.is_dir() {
            return Err(wrong(&path)(format!(
                "folders inside `{subfolder}` are not read: move its files up"
            )));
        } else if name.ends_with(extension) {
            files.push(path);
        } else {
            return Err(wrong(&path)(format!(
                "this would be left out, as its name does not end in `{extension}`: rename it, or move it out of `{subfolder}`"
            )));
        }
    }
    Ok(files)
}

fn insert(
    bundle: &mut Bundle,
    Folder { prefix: subfolder, extension }: Folder,
    path: &Path,
) -> Result<()> {
    let name =
        format!("{subfolder}{}{extension}", path.file_stem().unwrap_or_default().to_string_lossy());
    if bundle.files().contains_key(&name) {
        return Err(wrong(path)(format!("the project already has `{name}`: rename one")));
    }
    bundle.insert(name, &read_text(path)?);
    Ok(())
}

fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let is_hidden =
        |path: &PathBuf| path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"."));
    Ok(all_entries(folder)?.into_iter().filter(|path| !is_hidden(path)).collect())
}

/// A folder's entries in order, with hidden ones. A missing folder has none.
fn all_entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let listing = match folder.read_dir() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        listing => listing.map_err(wrong(folder))?,
    };
    let mut paths = Vec::new();
    for entry in listing {
        paths.push(entry.map_err(wrong(folder))?.path());
    }
    paths.sort();
    Ok(paths)
}

fn wrong<E: std::fmt::Display>(path: &Path) -> impl Fn(E) -> ProjectError {
    move |why| FileError::at(path)(why).into()
}
