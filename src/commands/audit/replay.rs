//! `surety audit replay`.

use super::verify::reject;
use serde_json::json;
use surety_base::{Code, Refusal, RunId, excerpt};
use surety_cli::failure::{Exit, Failure, Result};
use surety_cli::output::{Output, one_line};
use surety_client::Client;
use surety_ledger::receipt::{CheckedReceipt, verify_receipt};
use surety_policy::{Agent, Rules};
use surety_project::definition::Definition;
use surety_protocol::api::audit::Recording;
use surety_protocol::runtime::claim::Ending;
use surety_protocol::runtime::journal::JournalHead;
use surety_protocol::runtime::process::{Addresses, SpelledCall};
use surety_runtime::{ProcessReplay, Replayed};

pub(super) async fn execute(client: &Client, run: &RunId, output: Output) -> Result<Exit> {
    // The receipt first, so that the journal is at least as long as what was signed.
    let receipt =
        verify_receipt(&client.receipt(run).await?, &client.log_head().await?.key.parse()?, &[])?;
    if receipt.machines.is_empty() {
        return Err(Failure::new(
            Code::WrongState,
            "the agent has done nothing in this run, so there is nothing to replay",
        ));
    }
    let (recording, definition) = (
        client.recording(run).await?,
        Definition::from_files(client.definition(receipt.digest).await?)?,
    );
    let is_process = definition.archive().is_some();
    let signed_steps = receipt.handback.as_ref().map_or(0, |it| it.journal.steps);
    let Replayed { calls, ending, differences } =
        match confirm(client, &receipt, definition, recording).await {
            Ok(replayed) => replayed,
            Err(why) if why.code == Code::ReplayDiverged => return Ok(reject(&why, output)),
            Err(why) => return Err(why.into()),
        };
    let document = json!({"status": "accepted", "run": run, "digest": receipt.digest, "calls": calls, "signed_steps": signed_steps, "same_ending": ending.is_some(), "exact": differences.is_empty(), "differences": differences});
    output.result(&document, || {
        // A process may make its calls in another order than it did in the run.
        let line = |(step, call): (usize, &SpelledCall)| match is_process {
            true => call.describe(),
            false => format!("step {step}  {} {}", call.capability, excerpt(&call.arguments, 200)),
        };
        let lines = calls.iter().enumerate().map(|it| one_line(&line(it)) + "\n");
        if !differences.is_empty() {
            let differences: String = differences.iter().map(|it| format!("  {}\n", one_line(it))).collect();
            return format!("{}NOT EXACT. {} asks for the same actions, and no others. Nothing was sent. It differs from the run here:\n{differences}", lines.collect::<String>(), receipt.digest);
        }
        format!(
            "{}CONFIRMED. {} makes exactly these {} calls{}. An attested key signed {signed_steps} of them. Nothing was sent.",
            lines.collect::<String>(),
            receipt.digest,
            calls.len(),
            if ending.is_some() { ", and ends as the run did" } else { " first. What it did after them is not confirmed" },
        )
    });
    Ok(Exit::Done)
}

async fn confirm(
    client: &Client,
    receipt: &CheckedReceipt,
    definition: Definition,
    recording: Recording,
) -> std::result::Result<Replayed, Refusal> {
    let diverged = |why| Err(Refusal::new(Code::ReplayDiverged, why));
    let start = JournalHead::start(&recording.start.seed, &recording.start.input);
    let head_after =
        |steps: u32| recording.journal.iter().take(steps as usize).fold(start, JournalHead::after);
    if definition.digest() != receipt.digest {
        return diverged("the stored definition does not have the run's digest");
    } else if receipt.handback.as_ref().is_some_and(|it| it.journal != head_after(it.journal.steps))
    {
        return diverged("the stored journal is not the one that the attested key signed");
    }
    // Other failures, such as a timeout, came from outside the agent.
    let expected = receipt.handback.as_ref().and_then(|it| match &it.ending {
        Ending::Completed(output) => Some(Ok(output)),
        Ending::Failed(why) if why.code == Code::AgentFailed => Some(Err(why)),
        _ => None,
    });
    if definition.archive().is_some() {
        let mut replayed =
            replay_process(client, receipt, definition, recording, expected.is_some()).await?;
        if replayed.ending.as_ref().map(std::result::Result::as_ref) != expected {
            replayed.ending = None;
            replayed.differences.push("it ended otherwise than the run did".to_owned());
        }
        return Ok(replayed);
    }
    let replayed =
        surety_runtime::replay(definition, receipt.run.clone(), recording, expected.is_some())
            .await?;
    if replayed.ending.as_ref().map(std::result::Result::as_ref) == expected {
        Ok(replayed)
    } else {
        diverged("the agent ended otherwise than the run did")
    }
}

/// Its requests are read under the versions of the project that decided the run's.
async fn replay_process(
    client: &Client,
    receipt: &CheckedReceipt,
    definition: Definition,
    recording: Recording,
    to_the_end: bool,
) -> std::result::Result<Replayed, Refusal> {
    let (agent, mut versions, mut addresses) =
        (Agent::of(definition.manifest(), receipt.digest), Vec::new(), Addresses::default());
    for digest in &receipt.bundles {
        let rules = Rules::compile(&client.bundle(*digest).await?)?;
        let Addresses { services, mcp_servers } = rules.addresses(&agent);
        addresses.services.extend(services);
        addresses.mcp_servers.extend(mcp_servers);
        versions.push(rules);
    }
    let keys = &|call: &SpelledCall| {
        versions.iter().map(|it| it.call_key(&agent, &call.capability, &call.arguments)).collect()
    };
    let replay = ProcessReplay { definition, recording, addresses, keys, to_the_end };
    Ok(replay.run(async |digest| Ok(client.piece(digest).await?)).await?)
}
