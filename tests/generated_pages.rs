//! The manual's lists of commands and error codes are made from the code. `SURETY_WRITE_PAGES=1` writes them again.

use surety_base::{Code, Fault};

use crate::harness::Folder;

#[track_caller]
fn assert_current(page: &str, expected: &str) {
    let path = format!("{}/docs/{page}", env!("CARGO_MANIFEST_DIR"));
    let expected = format!("<!-- Generated: see development.md. -->\n{expected}");
    if std::env::var_os("SURETY_WRITE_PAGES").is_some() {
        std::fs::write(&path, &expected).unwrap();
    }
    let is_current = std::fs::read_to_string(&path).unwrap() == expected;
    assert!(
        is_current,
        "{page} is out of date: run `SURETY_WRITE_PAGES=1 cargo test generated_pages`"
    );
}

/// Each subcommand of `command`, with its summary.
fn subcommands(folder: &Folder, command: &str) -> Vec<(String, String)> {
    let output = folder.command(command, &["-h"]).output().unwrap();
    let help = String::from_utf8(output.stdout).unwrap();
    let listed = help.split_once("Commands:\n").map_or("", |(_, rest)| rest);
    let lines = listed.lines().take_while(|line| !line.is_empty());
    let each = lines.map(|line| line.trim().split_once(' ').unwrap());
    each.filter(|(name, _)| *name != "help")
        .map(|(name, summary)| {
            (format!("{command} {name}").trim().to_owned(), summary.trim().to_owned())
        })
        .collect()
}

/// A row for each command that has no subcommands.
fn rows(folder: &Folder, (command, summary): &(String, String)) -> String {
    let help = folder.command(command, &["-h"]).output().unwrap().stdout;
    assert_eq!(
        String::from_utf8(help).unwrap().lines().next(),
        Some(summary.as_str()),
        "{command}"
    );
    match subcommands(folder, command).as_slice() {
        [] => format!("| `{command}` | {summary} |\n"),
        below => below.iter().map(|it| rows(folder, it)).collect(),
    }
}

#[test]
fn the_list_of_commands_is_current_and_each_ones_help_begins_with_its_summary() {
    let folder = Folder::new();
    let rows: String = subcommands(&folder, "").iter().map(|it| rows(&folder, it)).collect();
    let page = "# Commands\n\n\
        Each follows `surety`, and `--help` lists its flags. [Command line and API](interfaces.md) has the output and exit codes that they share.\n\n\
        | Command | Does |\n|---|---|\n";
    assert_current("commands.md", &format!("{page}{rows}"));
}

#[test]
fn the_list_of_error_codes_is_current() {
    let mut page = "# Error codes\n\n\
        A failure has a `code` and a `message`. Codes are stable, and later releases may add more. The same codes are the reasons of runs and calls.\n\n\
        Each heading gives the broker's HTTP status and the exit code of a command that is refused in that way. A command that reports a run exits by the run's status instead.\n\
        There are three exceptions: `too_large` is 413, `rate_limited` is 429, and `second_person_required` exits with 3.\n"
        .to_owned();
    let source = include_str!("../base/src/code.rs").split_once("\ncodes! {\n").unwrap().1;
    let (mut meaning, mut fault) = (Vec::new(), None);
    for line in source.lines().take_while(|line| *line != "}").map(str::trim) {
        meaning.extend(line.strip_prefix("/// "));
        let Some((_, quoted)) = line.split_once(" = ").filter(|_| !line.starts_with('/')) else {
            continue;
        };
        let code: Code = serde_json::from_str(quoted.trim_end_matches(',')).unwrap();
        if fault.replace(code.fault()) != Some(code.fault()) {
            let heading = match code.fault() {
                Fault::Unauthenticated => "Not authenticated: 401, exit 1",
                Fault::Forbidden => "Refused or failed: 403, exit 1",
                Fault::Invalid => "Invalid input: 400, exit 2",
                Fault::NotFound => "Not found: 404, exit 1",
                Fault::Conflict => "Conflict: 409, exit 1",
                Fault::Unavailable => "Unavailable: 503, exit 4",
            };
            page += &format!("\n## {heading}\n\n| Code | Meaning |\n|---|---|\n");
        }
        assert!(!meaning.is_empty(), "{line}");
        page += &format!("| `{}` | {} |\n", code.as_str(), std::mem::take(&mut meaning).join(" "));
    }
    assert_current("errors.md", &page);
}
