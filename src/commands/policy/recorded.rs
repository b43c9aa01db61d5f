//! Decisions as the ledger holds them.

use serde::Serialize;
use serde_json::json;
use surety_base::{CapabilityName, Digest, RunId, Timestamp};
use surety_cli::failure::{Exit, Result};
use surety_cli::output::{Output, labelled, or_dash};
use surety_client::Client;
use surety_ledger::{CallRef, Entry, Event, Opened, Private};
use surety_policy::Comparison;
use surety_protocol::api::audit::LedgerQuery;

use crate::commands::audit;

const SHOWN_DIFFERENCES: usize = 1000;

pub(super) struct Recorded {
    pub(super) at: Timestamp,
    pub(super) run: Option<RunId>,
    pub(super) call: CallRef,
    pub(super) bundle: Digest,
    pub(super) private: Private,
}

#[derive(Serialize)]
struct Difference {
    at: Timestamp,
    run: Option<RunId>,
    step: u32,
    capability: CapabilityName,
    #[serde(flatten)]
    comparison: Comparison,
}

/// Each decision on a call, of one run or of all, in order.
pub(super) async fn each(
    client: &Client,
    run: Option<&RunId>,
    mut visit: impl FnMut(Recorded),
) -> Result<()> {
    audit::each(
        client,
        LedgerQuery { run: run.cloned(), ..LedgerQuery::default() },
        |Opened { entry, private, .. }| {
            let Entry { at, run, event, .. } = entry;
            if let Some(private) = private
                && let Event::Grant { call, bundle, .. }
                | Event::Denial { call, bundle, .. }
                | Event::Wait { call, bundle, .. }
                | Event::Handoff { call, bundle, .. }
                | Event::Access { call, bundle, .. } = event
            {
                visit(Recorded { at, run, call, bundle, private });
            }
        },
    )
    .await
    .map(drop)
}

/// Only for the last bundle that recorded any comparison, so that earlier candidates do not blur it.
pub(super) async fn shadow(client: &Client, output: Output) -> Result<Exit> {
    let (mut version, mut compared, mut differing, mut differences) =
        (None, 0_u64, 0_u64, Vec::new());
    each(client, None, |Recorded { at, run, call, bundle, private }| {
        let Private::Decision { input, shadow: Some(comparison), .. } = private else { return };
        if version.replace(bundle) != Some(bundle) {
            (compared, differing, differences) = (0, 0, Vec::new());
        }
        compared += 1;
        differing += u64::from(comparison.differs());
        if comparison.differs() && differences.len() < SHOWN_DIFFERENCES {
            let (step, capability) = (call.step, input.action.capability);
            differences.push(Difference { at, run, step, capability, comparison: *comparison });
        }
    })
    .await?;
    let document = json!({"policy_version": version, "compared": compared, "differing": differing, "differences": differences});
    output.result(&document, || {
        let Some(version) = version else {
            return "Nothing is recorded: put candidate policies in `shadow/`, apply the project, and let agents run.".to_owned();
        };
        let each = differences.iter().map(|it| {
            labelled([
                ("call", format!("{}, step {} of {}, at {}", it.capability, it.step, or_dash(it.run.as_ref()), it.at)),
                ("in force", it.comparison.in_force.to_string()),
                ("shadow", it.comparison.candidate.to_string()),
            ]) + "\n"
        });
        format!("{}{differing} of {compared} decisions would differ, under {version}.", each.collect::<String>())
    });
    Ok(Exit::Done)
}
