//! What commands print. Results go to stdout, and everything else to stderr.

use std::io::{Write, stderr, stdout};

use serde::Serialize;
use surety_protocol::ErrorBody;

use crate::failure::{Exit, Failure};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Output {
    Text,
    Json,
}

impl Output {
    pub(crate) fn result(self, document: &impl Serialize, text: impl FnOnce() -> String) {
        match self {
            Self::Json => {
                print(&mut stdout(), &serde_json::to_string(document).unwrap_or_default())
            }
            Self::Text => print(&mut stdout(), &printable(&text())),
        }
    }

    /// Text for a person, which `--json` leaves out.
    pub(crate) fn narrate(self, text: &str) {
        if self == Self::Text {
            print(&mut stdout(), &printable(text));
        }
    }

    pub(crate) fn failure(self, failure: &Failure) {
        self.failure_document(failure);
        match failure.exit {
            Exit::Refused => notice(&format!("error: {}", failure.reason)),
            _ => notice(&format!("error: {failure}")),
        }
    }

    pub(crate) fn failure_document(self, failure: &Failure) {
        if self == Self::Json {
            self.result(&ErrorBody { error: failure.reason.clone() }, String::new);
        }
    }
}

pub(crate) fn notice(text: &str) {
    print(&mut stderr(), &printable(text));
}

/// Text from an agent, a user or a service, kept to one line so that it cannot pose as ours.
pub(crate) fn one_line(text: &str) -> String {
    text.replace('\n', "\\n")
}

/// A closed pipe is the reader's choice, and no failure.
fn print(stream: &mut impl Write, text: &str) {
    let _ = writeln!(stream, "{}", text.trim_end_matches('\n')).and_then(|()| stream.flush());
}

/// Spells out whatever could steer a terminal or reorder its text.
fn printable(text: &str) -> String {
    let reorders = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if (c.is_control() && c != '\n') || reorders(c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}
