//! What a Python package says of how it is started, and of what it needs.

use std::path::Path;

use serde_json::Value;
use surety_base::settings::file::read_text;
use surety_cli::failure::Result;
use surety_cli::files::wrong;

use super::only;

/// Where packages are kept, in the flat layout and the `src` layout.
const ROOTS: [&str; 2] = [".", "src"];

pub(super) struct Pyproject<'a> {
    folder: &'a Path,
    /// Empty if there is no `pyproject.toml`.
    settings: Value,
}

/// How Python is started.
pub(super) struct EntryPoint {
    pub(super) arguments: Vec<String>,
    /// Whether its package is under `src`, where Python does not look by itself.
    pub(super) is_in_src: bool,
}

impl<'a> Pyproject<'a> {
    pub(super) fn read(folder: &'a Path) -> Result<Self> {
        let path = folder.join("pyproject.toml");
        let text = if path.exists() { read_text(&path)? } else { String::new() };
        Ok(Self { folder, settings: toml::from_str(&text).map_err(wrong(&path))? })
    }

    /// Its only package with a `__main__.py`.
    pub(super) fn main_module(&self) -> Option<EntryPoint> {
        only(ROOTS.map(|it| self.main_modules(it)).into_iter().flatten().collect())
    }

    /// The text of a requirements file.
    pub(super) fn requirements(&self) -> String {
        let has = |pointer| self.settings.pointer(pointer).is_some();
        match self.settings.pointer("/project/dependencies").and_then(Value::as_array) {
            Some(listed) => {
                listed.iter().filter_map(Value::as_str).map(|it| format!("{it}\n")).collect()
            }
            // Only its own build tool can say what it needs.
            None if has("/project/dynamic") || has("/tool/poetry") => ".\n".to_owned(),
            None => String::new(),
        }
    }

    /// Its only one.
    pub(super) fn console_script(&self) -> Option<EntryPoint> {
        let tables = ["/project/scripts", "/tool/poetry/scripts"].into_iter();
        let scripts = tables.filter_map(|it| self.settings.pointer(it)?.as_object()).flatten();
        let (_, target) = only(scripts.collect())?;
        // Extras may follow, in brackets.
        let (module, function) = target.as_str()?.split('[').next()?.split_once(':')?;
        let (module, function) = (module.trim(), function.trim());
        let top = self.folder.join("src").join(module.split('.').next()?);
        // As pip's own scripts do, since a package may give its name to a function too.
        let name = function.split('.').next()?;
        let code = format!("import sys; from {module} import {name}; sys.exit({function}())");
        Some(EntryPoint {
            arguments: vec!["-c".to_owned(), code],
            is_in_src: top.exists() || top.with_extension("py").exists(),
        })
    }

    fn main_modules(&self, root: &str) -> Vec<EntryPoint> {
        let entries = self.folder.join(root).read_dir().into_iter().flatten().flatten();
        let packages = entries.filter(|it| it.path().join("__main__.py").is_file());
        let start =
            |name| EntryPoint { arguments: vec!["-m".to_owned(), name], is_in_src: root == "src" };
        let is_a_program = |name: &String| {
            name.chars().all(|it| it.is_alphanumeric() || it == '_')
                && !matches!(name.as_str(), "test" | "tests")
        };
        let names = packages.filter_map(|it| it.file_name().into_string().ok());
        names.filter(is_a_program).map(start).collect()
    }
}
