//! Each language's template, and building it from source with its real tools.

use std::path::Path;

use super::{Folder, provided};

pub(crate) const AGENT: &str = "project/agents/project";

/// A new project in `language`, with the tools that `scripts/test` has installed.
pub(crate) fn template(language: &str) -> Option<(Folder, String)> {
    let tools = provided(match language {
        "python" => "SURETY_TEST_PYTHON",
        "rust" => "SURETY_TEST_RUST",
        _ => "SURETY_TEST_NODE",
    })?;
    let folder = Folder::new();
    std::fs::remove_dir_all(folder.path("project")).unwrap();
    folder.surety(&format!("agent new project --lang {language}")).succeeds();
    assert!(
        folder
            .surety("dev project")
            .is_refused(2, "invalid_project")
            .contains("surety agent build")
    );
    Some((folder, tools))
}

pub(crate) fn build(folder: &Folder, tools: &str) {
    let modules = Path::new(tools).join("node_modules");
    if modules.exists() {
        std::os::unix::fs::symlink(modules, folder.path("node_modules")).unwrap();
    }
    let mut command = folder.command("agent build", &[AGENT]);
    command
        .envs(std::env::vars())
        .env("PATH", format!("{tools}:{}", std::env::var("PATH").unwrap()));
    // The toolchain that runs these tests has named itself.
    command
        .env_remove("RUSTC")
        .env_remove("CARGO")
        .env("CARGO_TARGET_DIR", concat!(env!("CARGO_TARGET_TMPDIR"), "/template"));
    let built = command.output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
}
