//! One suite, run on SQLite and on PostgreSQL.

use std::io::Write;
use std::time::Duration;

use surety_base::{Bytes, Code, DataClass, Digest, EntryId, RevocationId, RunId, Secret, TenantId};
use surety_ledger::{Draft, Entry, Event, Private};
use surety_policy::{Agent, Charge, Counter, User};
use surety_protocol::api::bundle::Bundle;
use surety_protocol::runtime::call::Outcome;
use surety_protocol::runtime::claim::RunStart;
use surety_protocol::runtime::journal::{CallResult, JournalEntry};
use surety_protocol::{Revocation, Scope, Target};

use crate::driver::{Driver, sql};
use crate::*;
use fixture::*;

const MINUTE: Duration = Duration::from_secs(60);

macro_rules! on_both {
    ($($test:ident),* $(,)?) => {
        mod sqlite {
            $(#[tokio::test]
            async fn $test() {
                super::$test(crate::tests::Fixture::new(None).await).await;
            })*
        }
        mod postgres {
            $(#[tokio::test]
            async fn $test() {
                if let Some(database) = crate::tests::new_postgres_database(stringify!($test)).await {
                    super::$test(crate::tests::Fixture::new(Some(database)).await).await;
                }
            })*
        }
    };
}

mod batches;
mod caches;
mod commits;
mod fixture;
mod log;
mod opening;
mod payloads;
mod runs;
mod upgrade;
