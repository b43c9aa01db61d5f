//! What commands print. Results go to stdout, and everything else to stderr.

use std::fmt::Display;
use std::io::{self, Write, stderr, stdout};
use std::sync::OnceLock;

use serde::Serialize;
use surety_base::{ErrorBody, visible};

use crate::failure::{Exit, Failure};

static WRITE_ERROR: OnceLock<io::Error> = OnceLock::new();

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Output {
    Text,
    Json,
}

impl Output {
    pub fn result(self, document: &impl Serialize, text: impl FnOnce() -> String) {
        match self {
            Self::Json => print(&serde_json::to_string(document).unwrap_or_default()),
            Self::Text => print(&visible(&text())),
        }
    }

    /// Text for a person, which `--json` leaves out.
    pub fn narrate(self, text: &str) {
        if self == Self::Text {
            print(&visible(text));
        }
    }

    pub fn failure(self, failure: &Failure) {
        self.failure_document(failure);
        match failure.exit {
            Exit::Refused => notice(&format!("error: {}", failure.reason)),
            _ => notice(&format!("error: {failure}")),
        }
    }

    pub fn failure_document(self, failure: &Failure) {
        if self == Self::Json {
            self.result(&ErrorBody { error: failure.reason.clone() }, String::new);
        }
    }
}

pub fn notice(text: &str) {
    // There is nowhere to report that this failed.
    let _ = write_line(&mut stderr(), &visible(text));
}

pub fn warning(text: impl Display) {
    notice(&format!("warning: {text}"));
}

/// Text from an agent, a user or a service, kept to one line so that it cannot pose as ours.
pub fn one_line(text: &str) -> String {
    text.replace('\n', "\\n")
}

/// One line for each label and its text.
pub fn labelled(lines: impl IntoIterator<Item = (impl Display, impl Display)>) -> String {
    let lines = lines.into_iter().map(|(label, text)| format!("{:<8} {text}", label.to_string()));
    lines.map(|line| one_line(&line) + "\n").collect()
}

/// Columns as wide as their widest cell, and the command for the next page if there is one.
pub fn table<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
    more: Option<String>,
) -> String {
    let rows: Vec<_> = [heading.map(str::to_owned)]
        .into_iter()
        .chain(rows)
        .map(|row| row.map(|cell| one_line(&cell)))
        .collect();
    let mut widths = [0; N];
    for row in &rows {
        widths
            .iter_mut()
            .zip(row)
            .for_each(|(width, cell)| *width = cell.chars().count().max(*width));
    }
    let lines = rows.iter().map(|row| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:<width$}  "));
        cells.collect::<String>().trim_end().to_owned() + "\n"
    });
    lines.chain(more.map(|command| format!("more: surety {command}"))).collect()
}

pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or("-".to_owned(), |value| value.to_string())
}

pub fn listed(items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    or_dash(Some(items.join(", ")).filter(|text| !text.is_empty()))
}

/// Why some of what was printed on stdout is lost, as on a full disk.
pub(crate) fn lost_output() -> Option<&'static io::Error> {
    WRITE_ERROR.get()
}

fn print(text: &str) {
    // A closed pipe is the reader's choice, and no failure.
    if let Err(error) = write_line(&mut stdout(), text)
        && error.kind() != io::ErrorKind::BrokenPipe
    {
        WRITE_ERROR.get_or_init(|| error);
    }
}

fn write_line(stream: &mut impl Write, text: &str) -> io::Result<()> {
    writeln!(stream, "{}", text.trim_end_matches('\n')).and_then(|()| stream.flush())
}
