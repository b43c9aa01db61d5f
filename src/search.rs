//! The flags that `runs list`, `approvals list` and `audit` share.

use surety_base::{AgentName, Name, Timestamp};
use surety_protocol::{Conditions, Count, DigestPrefix, Zone};

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// Such as `payment/pay_1` in any spelling, or a pattern such as `payment/*`
    #[arg(long)]
    resource: Option<String>,
    #[arg(long, value_name = "NAME")]
    agent: Option<AgentName>,
    /// A definition's digest, or its first 8 or more digits
    #[arg(long)]
    digest: Option<DigestPrefix>,
    /// Of this user
    #[arg(long, value_name = "SUBJECT")]
    user: Option<String>,
    /// That user's issuer [default: your own]
    #[arg(long, value_name = "NAME", requires = "user")]
    issuer: Option<Name>,
    /// From this date in UTC, such as 2026-01-31, or this time, such as 2026-01-31T09:00:00+01:00
    #[arg(long, value_name = "TIME", value_parser = |text: &str| Zone::UTC.start_of(text))]
    since: Option<Timestamp>,
    /// Up to the end of this date, or before this time
    #[arg(long, value_name = "TIME", value_parser = |text: &str| Zone::UTC.end_of(text))]
    until: Option<Timestamp>,
}

impl From<Flags> for Conditions {
    fn from(flags: Flags) -> Self {
        let mut it = Self::default();
        Flags {
            resource: it.resource,
            agent: it.agent,
            digest: it.digest,
            user: it.user,
            issuer: it.issuer,
            since: it.since,
            until: it.until,
        } = flags;
        it
    }
}

/// The lines below a page: how many match, and the flag and cursor for the page before it and the one after it.
pub(crate) fn footer(count: Count, [previous, next]: [Option<String>; 2]) -> String {
    let hint = |page, flag: Option<String>| {
        flag.map(|flag| format!("\nFor the {page} page, give the same conditions and {flag}"))
    };
    let hints: String = hint("previous", previous).into_iter().chain(hint("next", next)).collect();
    format!("{count} in all.{hints}")
}
