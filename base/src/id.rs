//! Names and identifiers. Each is safe as it stands in a URL path and a SPIFFE ID.

use std::borrow::Borrow;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

const MAX_NAME_LENGTH: usize = 64;

/// Text that does not have the form its place needs.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{value:?} is not {expected}: {fix}")]
pub struct InvalidValueError {
    value: String,
    expected: &'static str,
    fix: &'static str,
}

impl InvalidValueError {
    #[doc(hidden)]
    pub fn new(value: &str, expected: &'static str, fix: &'static str) -> Self {
        let value = value.chars().take(100).collect();
        Self { value, expected, fix }
    }
}

fn check_name(text: &str, expected: &'static str) -> Result<(), InvalidValueError> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.');
    if text.len() <= MAX_NAME_LENGTH
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(allowed)
    {
        return Ok(());
    }
    let fix = "use up to 64 letters, digits, `-`, `_` and `.`, starting with a letter or digit";
    Err(InvalidValueError::new(text, expected, fix))
}

/// The millisecond, then 80 random bits. Rows that are written together then share their indexes' pages.
fn in_time_order(prefix: &str) -> SmolStr {
    let time = crate::Timestamp::now().unix_millis();
    let rest = u128::from_le_bytes(crate::random::bytes()) >> 48;
    format!("{prefix}_{time:012x}{rest:020x}").into()
}

macro_rules! name {
    ($(#[$doc:meta])* $type:ident, $expected:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
        #[cfg_attr(feature = "schema", schemars(with = "String"))]
        #[serde(try_from = "String")]
        // A call copies names by the hundred, and this type copies without allocating.
        pub struct $type(SmolStr);

        impl $type {
            /// The name as text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $type {
            type Error = InvalidValueError;

            fn try_from(text: String) -> Result<Self, Self::Error> {
                text.parse()
            }
        }

        impl FromStr for $type {
            type Err = InvalidValueError;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                check_name(text, $expected).map(|()| Self(text.into()))
            }
        }

        impl Borrow<str> for $type {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

name!(
    /// An organisation whose agents, runs and ledger are kept apart from all others.
    TenantId, "a tenant"
);
name!(
    /// The name in an agent's manifest. Many digests can carry one name.
    AgentName, "an agent's name"
);
name!(
    /// A business action, such as `payments.refund`.
    CapabilityName, "a capability's name"
);
name!(
    /// Why a run exists, such as `duplicate-charge`.
    PurposeName, "a purpose's name"
);
name!(
    /// The name of a role, service, profile, fact, amount or total.
    Name, "a name"
);
name!(
    /// One execution of an agent.
    RunId, "a run id"
);
name!(
    /// One ledger entry.
    EntryId, "a ledger entry's id"
);
name!(
    /// A user's pseudonym.
    PersonId, "a person's id"
);

name!(
    /// One approval, or other wait for a person.
    WaitId, "an approval's or a wait's id"
);
name!(
    /// One standing delegation.
    StandingId, "a standing delegation's id"
);
name!(
    /// One revocation.
    RevocationId, "a revocation's id"
);

name!(
    /// One credential that was given out for a call. A Surety token has it as its `jti`.
    LeaseId, "a lease's id"
);

impl CapabilityName {
    /// Its name as a tool. Model APIs allow no dots in one.
    #[doc(hidden)]
    pub fn tool_name(&self) -> String {
        self.as_str().replace('.', "_")
    }
}

impl LeaseId {
    #[doc(hidden)]
    pub fn generate() -> Self {
        Self(in_time_order("lease"))
    }
}

impl WaitId {
    #[doc(hidden)]
    pub fn generate(kind: impl fmt::Display) -> Self {
        Self(format!("{kind}_{}", hex::encode(crate::random::bytes::<12>())).into())
    }
}

impl StandingId {
    /// A new random id.
    pub fn generate() -> Self {
        Self(format!("standing_{}", hex::encode(crate::random::bytes::<12>())).into())
    }
}

impl RevocationId {
    #[doc(hidden)]
    pub fn generate() -> Self {
        Self::from_cause(crate::Digest::of(crate::random::bytes::<32>()))
    }

    #[doc(hidden)]
    pub fn from_cause(cause: crate::Digest) -> Self {
        Self(format!("revocation_{:.24}", cause.to_hex()).into())
    }
}

impl RunId {
    /// The same cause gives the same id, and so starts one run.
    #[doc(hidden)]
    pub fn from_cause(cause: crate::Digest) -> Self {
        Self(format!("run_{:.24}", cause.to_hex()).into())
    }

    /// Whether a user chose the id. Such an id may hold personal data.
    #[doc(hidden)]
    pub fn is_chosen(&self) -> bool {
        let digits = self.0.strip_prefix("run_").filter(|it| matches!(it.len(), 24 | 32));
        digits.is_none_or(|it| !it.bytes().all(|byte| byte.is_ascii_hexdigit()))
    }

    /// What stands for a chosen id in the ledger. Without the salt, nothing links the two.
    #[doc(hidden)]
    #[must_use]
    pub fn alias(&self, salt: crate::Digest) -> Self {
        Self::from_cause(crate::Digest::of_fields(&[salt.as_bytes(), self.0.as_bytes()]))
    }

    /// A new id, from the time and random bits.
    pub fn generate() -> Self {
        Self(in_time_order("run"))
    }
}

impl EntryId {
    pub fn generate() -> Self {
        Self(in_time_order("entry"))
    }
}

impl PersonId {
    pub fn generate() -> Self {
        Self(format!("person_{}", hex::encode(crate::random::bytes::<16>())).into())
    }

    pub fn from_keyed_hash(hash: &str) -> Self {
        Self(format!("person_{}", hash.chars().take(32).collect::<String>()).into())
    }
}

/// What a broker is for, which decides what it may trust.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Environment {
    /// Real hardware and real identity providers only.
    #[default]
    Production,
    /// Also simulated hardware, and identity providers on loopback.
    Staging,
    /// Also the issuer built into `surety dev`.
    Development,
}

impl Environment {
    /// The environment as it is written.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Production => "production",
            Self::Staging => "staging",
            Self::Development => "development",
        }
    }
}

impl FromStr for Environment {
    type Err = InvalidValueError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        [Self::Production, Self::Staging, Self::Development]
            .into_iter()
            .find(|known| known.as_str().eq_ignore_ascii_case(text))
            .ok_or_else(|| {
                let fix = "use `production`, `staging` or `development`";
                InvalidValueError::new(text, "an environment", fix)
            })
    }
}
