//! An agent's definition, and the digest that names it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use serde_json::{Value, json};
use surety_base::settings::file::MAX_FILE_BYTES;
use surety_base::settings::{RelativePath, SettingsError, Source, normalise};
use surety_base::{Bytes, Digest};
use surety_protocol::api::definition::DefinitionFiles;
use surety_protocol::canonical;
use surety_protocol::runtime::limits::Limits;

use crate::archive::{ARCHIVE_FILE, Archive};
use crate::manifest::{MANIFEST_FILE, Manifest};

const DIGEST_FORMAT: u32 = 1;
pub const MAX_DEFINITION_BYTES: usize = MAX_FILE_BYTES;
const MAX_FILES: usize = 1000;

/// The bytes of an agent, and the digest computed from those very bytes.
#[derive(Clone, Debug)]
pub struct Definition {
    contents: DefinitionFiles,
    manifest: Manifest,
    manifest_values: Value,
    archive: Option<Archive>,
    digest: Digest,
}

impl Definition {
    /// Parses the manifest and asks `read` for each file that it names.
    pub fn assemble<E: Display>(
        source: &Source,
        mut read: impl FnMut(&RelativePath) -> Result<Vec<u8>, E>,
    ) -> Result<Self, SettingsError> {
        let mut manifest: Manifest = source.parse()?;
        if manifest.files.len() > MAX_FILES {
            let message = format!("more than {MAX_FILES} files: bundle fewer");
            return Err(source.error(&["files"], message));
        }
        manifest.check(source)?;
        let archive_file = RelativePath::try_from(ARCHIVE_FILE.to_owned())
            .map_err(|why| source.error(&[], why))?;
        let named = manifest
            .component
            .iter()
            .map(|path| ("component", path))
            .chain(manifest.prompt.iter().map(|path| ("prompt", path)))
            .chain(manifest.process.iter().map(|_| ("process", &archive_file)))
            // A process agent's are in its archive.
            .chain(
                manifest
                    .files
                    .iter()
                    .filter(|_| manifest.process.is_none())
                    .map(|path| ("files", path)),
            );
        let mut files = BTreeMap::new();
        let mut size = source.text().len();
        for (key, path) in named {
            let wrong = |why: &dyn Display| source.error(&[key], format!("`{path}`: {why}"));
            if files.contains_key(path) || path.as_str() == MANIFEST_FILE {
                return Err(wrong(&"already part of the definition: name it once"));
            }
            let mut bytes = read(path).map_err(|error| wrong(&error))?;
            if key == "prompt" {
                let text = String::from_utf8(bytes)
                    .map_err(|_| wrong(&"not UTF-8 text: save it as UTF-8"))?;
                bytes = normalise(&text).into_bytes();
            }
            size += bytes.len();
            if size > MAX_DEFINITION_BYTES {
                return Err(wrong(&"takes the definition past 64 MiB: bundle less"));
            }
            files.insert(path.clone(), Bytes(bytes));
        }
        let manifest_values: Value = source.parse()?;
        let archive = files.get(&archive_file).filter(|_| manifest.process.is_some());
        let archive = archive.map(|it| serde_json::from_slice(&it.0)).transpose();
        let archive = archive.map_err(|why| {
            source.error(&["process"], format!("its archive cannot be read: {why}"))
        })?;
        if archive.is_some() && manifest_values.pointer("/limits/memory_mib").is_none() {
            manifest.limits.memory_mib = Limits::PROCESS_MEMORY_MIB;
        }
        let hashes: BTreeMap<_, _> =
            files.iter().map(|(path, bytes)| (path, Digest::of(&bytes.0))).collect();
        let hashed = json!({"format": DIGEST_FORMAT, "manifest": manifest_values, "files": hashes});
        let hashed = canonical::to_string(&hashed).map_err(|error| source.error(&[], error))?;
        Ok(Self {
            contents: DefinitionFiles { manifest: source.text().to_owned(), files },
            manifest,
            manifest_values,
            archive,
            digest: Digest::of(hashed),
        })
    }

    /// Checks and hashes a definition that arrived from elsewhere.
    pub fn from_files(mut received: DefinitionFiles) -> Result<Self, SettingsError> {
        Self::assemble(&Source::new(MANIFEST_FILE, &received.manifest), |path| {
            received.files.remove(path).map(|bytes| bytes.0).ok_or("not in the definition")
        })
    }

    pub fn digest(&self) -> Digest {
        self.digest
    }

    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// The manifest as it was written, with no defaults.
    pub fn manifest_values(&self) -> &Value {
        &self.manifest_values
    }

    pub fn contents(&self) -> &DefinitionFiles {
        &self.contents
    }

    /// Set for a process agent.
    pub fn archive(&self) -> Option<&Archive> {
        self.archive.as_ref()
    }

    pub fn component(&self) -> Option<&[u8]> {
        self.file(self.manifest.component.as_ref()?)
    }

    pub fn prompt(&self) -> Option<&str> {
        str::from_utf8(self.file(self.manifest.prompt.as_ref()?)?).ok()
    }

    pub fn file(&self, path: &RelativePath) -> Option<&[u8]> {
        self.contents.files.get(path).map(|bytes| bytes.0.as_slice())
    }

    /// The files that make this definition's digest differ from `other`'s.
    pub fn differences<'a>(&'a self, other: &'a Self) -> Vec<&'a str> {
        let paths: BTreeSet<_> =
            self.contents.files.keys().chain(other.contents.files.keys()).collect();
        let changed = paths.into_iter().filter(|path| self.file(path) != other.file(path));
        (self.manifest_values != other.manifest_values)
            .then_some(MANIFEST_FILE)
            .into_iter()
            .chain(changed.map(RelativePath::as_str))
            .collect()
    }
}
