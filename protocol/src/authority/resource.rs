//! What calls touch, and the patterns that delegate it.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use surety_base::{InvalidValueError, Refusal};

use crate::authority::spelling::{fold, fold_letters};
use crate::template::{Template, scalar_text};

const MAX_RESOURCE_BYTES: usize = 512;

/// The canonical name of one thing that a call touches, such as `payment/pay_1`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ResourceId(String);

impl ResourceId {
    pub fn from_template(template: &Template, arguments: &Value) -> Result<Self, Refusal> {
        let id = template.fill_with(arguments, |slot, value| {
            let text = scalar_text(value)?;
            // Otherwise a value could pose as a resource under another parent.
            let unsafe_char = |c: char| c.is_control() || matches!(c, '/' | '\\' | '*');
            if slot.segments(&text).any(|it| matches!(it, "" | "." | "..") || it.contains(unsafe_char)) {
                Err(match slot.has_segments {
                    false => "names a resource, so it cannot be empty, `.` or `..`, \
                              or hold `/`, `\\`, `*` or a control character",
                    true => "names a resource, so no part between its slashes can be empty, `.` or `..`, \
                             or hold `\\`, `*` or a control character",
                })
            } else if text.len() > MAX_RESOURCE_BYTES {
                Err("names a resource, so it cannot be longer than 512 bytes")
            } else {
                Ok(text)
            }
        })?;
        Ok(Self(id))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The one name for all spellings that a service might read as this resource. Use it to restrict, never to permit.
    #[must_use]
    pub fn folded(&self) -> Self {
        Self(fold(&self.0))
    }
}

impl fmt::Display for ResourceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// One resource, or with a final `*` every resource that starts the same way.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct ResourcePattern(String);

impl ResourcePattern {
    pub fn matches(&self, resource: &ResourceId) -> bool {
        self.covers_text(&resource.0)
    }

    /// Whether it matches any spelling of the resource.
    pub fn matches_folded(&self, resource: &ResourceId) -> bool {
        let folded = resource.folded().0;
        self.matches(resource)
            || match self.0.strip_suffix('*') {
                Some(prefix) => {
                    [&folded, &fold_letters(&resource.0)]
                        .iter()
                        .any(|it| it.starts_with(&fold_letters(prefix)))
                        || (prefix.ends_with('/') && folded.starts_with(&fold(prefix)))
                }
                None => folded == fold(&self.0),
            }
    }

    /// Whether everything that `narrower` matches, this matches too.
    pub fn covers(&self, narrower: &Self) -> bool {
        self.covers_text(&narrower.0)
    }

    /// The one resource that it names, unless it has a `*`.
    pub fn exact(&self) -> Option<ResourceId> {
        (!self.0.ends_with('*')).then(|| ResourceId(self.0.clone()))
    }

    fn covers_text(&self, text: &str) -> bool {
        match self.0.strip_suffix('*') {
            Some(prefix) => text.starts_with(prefix),
            None => text == self.0,
        }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for ResourcePattern {
    type Error = InvalidValueError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let stem = text.strip_suffix('*').unwrap_or(&text);
        if text.is_empty()
            || text.len() > 2 * MAX_RESOURCE_BYTES
            || stem.contains(|c: char| c == '*' || c.is_control())
        {
            let fix = "write `payment/pay_1` for one, or `payment/*` with the `*` last";
            return Err(InvalidValueError::new(&text, "a resource", fix));
        }
        Ok(Self(text))
    }
}

impl fmt::Display for ResourcePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl From<&ResourceId> for ResourcePattern {
    fn from(resource: &ResourceId) -> Self {
        Self(resource.0.clone())
    }
}
