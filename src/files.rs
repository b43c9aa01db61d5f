//! Reading and writing files, with errors that name them.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;
use surety_protocol::Secret;
use surety_protocol::definition::MAX_DEFINITION_BYTES;
use surety_protocol::settings::{SecretSource, Source, normalise};
use tempfile::NamedTempFile;

use crate::failure::{Failure, Result};

pub(crate) fn wrong<E: Display>(path: &Path) -> impl Fn(E) -> Failure {
    move |error| Failure::usage(error).within(path.display())
}

/// No file that Surety reads is larger than a definition.
pub(crate) fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_DEFINITION_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_DEFINITION_BYTES {
        return Err(io::Error::other("the file is over 64 MiB"));
    }
    Ok(bytes)
}

pub(crate) fn read_text(path: &Path) -> Result<String> {
    let text = String::from_utf8(read_bytes(path).map_err(wrong(path))?);
    Ok(normalise(&text.map_err(|_| wrong(path)("this is not UTF-8 text: save it as UTF-8"))?))
}

pub(crate) fn read_source(path: &Path) -> Result<Source> {
    Ok(Source::new(path.display(), &read_text(path)?))
}

/// `None` if there is no such file.
pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    if !path.exists() {
        return Ok(None);
    }
    serde_json::from_str(&read_text(path)?)
        .map_err(|error| wrong(path)(format!("{error}: delete the file")))
}

/// A relative path is taken from `folder`, where the settings that name it are.
pub(crate) fn read_secret(source: &SecretSource, folder: &Path) -> Result<Secret> {
    let text = Secret::new(match source {
        SecretSource::File(path) => read_text(&folder.join(path))?,
        SecretSource::Environment(name) => std::env::var(name).unwrap_or_default(),
    });
    match text.expose().trim() {
        "" => Err(Failure::usage(format!("`{source}` is empty or not set: put the secret there"))),
        secret => Ok(Secret::new(secret)),
    }
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A path from the command line, as settings in `folder` must spell it.
pub(crate) fn as_seen_from(folder: &Path, path: &Path) -> Result<PathBuf> {
    let [folder, path] = [folder, path].map(|path| std::path::absolute(path).map_err(wrong(path)));
    let path = path?;
    Ok(path.strip_prefix(folder?).unwrap_or(&path).to_owned())
}

/// A file that only its owner can read, and that appears whole or not at all.
pub(crate) struct NewFile {
    path: PathBuf,
    draft: BufWriter<NamedTempFile>,
    replaces: bool,
}

impl NewFile {
    /// Without `replaces`, a file that is there already is an error, now or at the end.
    pub(crate) fn at(path: &Path, replaces: bool) -> Result<Self> {
        if !replaces && path.exists() {
            return Err(wrong(path)("it exists: give a new name, or add `--force` to replace it"));
        }
        let folder = folder_of(path);
        let draft = std::fs::create_dir_all(folder).and_then(|()| NamedTempFile::new_in(folder));
        Ok(Self {
            path: path.to_owned(),
            draft: BufWriter::new(draft.map_err(wrong(path))?),
            replaces,
        })
    }

    pub(crate) fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.draft.write_all(bytes).map_err(wrong(&self.path))
    }

    pub(crate) fn finish_with(mut self, bytes: impl AsRef<[u8]>) -> Result<()> {
        self.write(bytes.as_ref())?;
        self.finish()
    }

    pub(crate) fn finish(self) -> Result<()> {
        let save = || {
            let draft = self.draft.into_inner()?;
            draft.as_file().sync_all()?;
            if self.replaces {
                draft.persist(&self.path)?;
            } else {
                draft.persist_noclobber(&self.path)?;
            }
            File::open(folder_of(&self.path))?.sync_all()
        };
        save().map_err(wrong::<io::Error>(&self.path))
    }
}

pub(crate) fn write_private(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    NewFile::at(path, true)?.finish_with(contents)
}

pub(crate) fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    write_private(path, serde_json::to_vec_pretty(value).map_err(wrong(path))?)
}

pub(crate) fn write_public(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    std::fs::create_dir_all(folder_of(path))
        .and_then(|()| std::fs::write(path, contents))
        .map_err(wrong(path))
}

/// This user's folder for Surety under an XDG variable, or else under `fallback` in their home.
pub(crate) fn user_folder(variable: &str, fallback: &str) -> Option<PathBuf> {
    let chosen = std::env::var_os(variable).filter(|folder| !folder.is_empty()).map(PathBuf::from);
    Some(chosen.or_else(|| Some(std::env::home_dir()?.join(fallback)))?.join("surety"))
}
