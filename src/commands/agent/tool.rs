//! Running a language's own tools.

use std::io::ErrorKind;
use std::path::Path;
use std::process::{Command, Stdio};

use surety_base::Code;
use surety_cli::failure::{Failure, Result};

/// Returns what the tool printed, which is shown only if it fails. Its stderr is shown as it comes. `fix` installs it.
pub(super) fn run(command: &mut Command, fix: &str) -> Result<String> {
    let name = Path::new(command.get_program())
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned();
    let ended = command.stdin(Stdio::null()).stderr(Stdio::inherit()).output().map_err(
        |error| match error.kind() {
            ErrorKind::NotFound => missing(&name, fix),
            _ => Failure::unavailable(format!("`{name}` cannot be run: {error}")),
        },
    )?;
    let printed = String::from_utf8_lossy(&ended.stdout).into_owned();
    if ended.status.success() {
        return Ok(printed);
    }
    let said: Vec<_> = printed.lines().filter(|line| !line.starts_with('{')).collect();
    Err(Failure::new(
        Code::InvalidComponent,
        format!("`{name}` failed\n{}", said.join("\n")).trim_end(),
    ))
}

/// For a question whose answer is the tool's status. Nothing is shown.
pub(super) fn succeeds(command: &mut Command) -> bool {
    command.output().is_ok_and(|it| it.status.success())
}

pub(super) fn missing(what: &str, fix: &str) -> Failure {
    Failure::unavailable(format!("`{what}` is missing: {fix}"))
}
