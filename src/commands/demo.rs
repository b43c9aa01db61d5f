//! `surety demo`: `dev` on the refund example, narrated from what the broker and the service saw.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};
use surety_base::settings::file::read_bytes;
use surety_base::{Code, Refusal, RunId};
use surety_cli::failure::{Exit, Failure, Result};
use surety_cli::files::{write_public, wrong};
use surety_cli::output::{Output, listed};
use surety_client::Client;
use surety_ledger::receipt::verify_receipt;
use surety_ledger::{Entry, Event, IdentityRef};
use surety_project::folder::load_definition;
use surety_protocol::{Need, Response, Run, RunRequest, RunStatus, Until};

use super::dev::{self, Stack};
use super::runs::describe_call;

macro_rules! example {
    ($($path:literal),*) => {
        [$(($path, include_bytes!(concat!("../../examples/refund/", $path)).as_slice())),*]
    };
}

const EXAMPLE: [(&str, &[u8]); 6] = example![
    "agents/refund-gateway/agent.toml",
    "surety.toml",
    "policies/refunds.cedar",
    "agents/refund/agent.toml",
    "agents/refund/prompt.md",
    "agents/refund/refund.wasm"
];
const DELEGATED: &str = "payment/pay_1";
const TIMEOUT: Duration = Duration::from_secs(120);

struct Demo {
    stack: Stack,
    project: PathBuf,
    output: Output,
}

pub(crate) async fn execute(output: Output) -> Result<Exit> {
    let scratch = tempfile::tempdir().map_err(Failure::unavailable)?;
    let project = scratch.path().join("refund");
    EXAMPLE.iter().try_for_each(|(path, bytes)| write_public(&project.join(path), bytes))?;
    output.narrate("Starting a broker, a runtime and a payments service on this machine.");
    output.narrate("The SEV-SNP processor is simulated: its reports pass the real verifier, and prove nothing about hardware.");
    let (stack, runtime) =
        Stack::start(&dev::Args::new(project.clone(), scratch.path().join("state"))).await?;
    tokio::spawn(runtime.serve(std::future::pending()));
    let demo = Demo { stack, project, output };

    let (refund, (approval, approved)) = (demo.refund().await?, demo.approve().await?);
    let acts = json!({
        "refund": refund,
        "approval": approval,
        "outside_delegation": demo.stray().await?,
        "changed_byte": demo.tamper().await?,
        "receipt": demo.audit(&approved).await?,
    });
    output.result(&acts, || {
        "\nNext: `surety dev examples/refund` in a checkout, or `surety agent new helper --lang prompt` anywhere.".to_owned()
    });
    Ok(Exit::Done)
}

impl Demo {
    async fn refund(&self) -> Result<Value> {
        self.output.narrate(&format!(
            "\n1. `requester` delegates {DELEGATED} to the refund agent, and asks it to refund 500."
        ));
        let run = self.run("pay_1", 500).await?;
        let ledger = self.ledger().await?;
        let identity = ledger.iter().rev().find_map(|entry| match &entry.event {
            Event::Attestation { verdicts, trust, .. } => match verdicts.first()? {
                IdentityRef::Issued { spiffe_id, .. } => Some((spiffe_id, trust)),
                IdentityRef::Refused(_) => None,
            },
            _ => None,
        });
        let (identity, trust) = expected(identity, "an identity for the agent")?;
        self.line("digest", run.digest);
        self.line(
            "attested",
            format!(
                "{}, simulated: {}, measurement {:.16}…",
                trust.platform, trust.simulated, trust.measurement
            ),
        );
        self.line("identity", identity);
        self.tell(&run);
        let reply = expected(
            run.output.as_ref().filter(|_| run.status == RunStatus::Completed),
            "a refund",
        )?;

        let token = expected(
            self.stack.payments.iter().find_map(|service| service.last_refund()),
            "a token at the service",
        )?;
        let claim = |pointer| token.claims().pointer(pointer).cloned().unwrap_or_default();
        let lifetime = claim("/exp")
            .as_i64()
            .zip(claim("/iat").as_i64())
            .map_or(0, |(end, start)| end - start);
        let recorded = ledger.iter().find(
            |entry| matches!(&entry.event, Event::Grant { credential, .. } if credential.fingerprint == token.fingerprint()),
        );
        let recorded = expected(recorded, "the token's fingerprint in the ledger")?;
        self.line(
            "token",
            format!(
                "added outside the sandbox, good for {lifetime} s, and verified by the service:"
            ),
        );
        self.line(
            "",
            format!(
                "sub {}, act {}, aud {}, purpose {}",
                claim("/sub"),
                claim("/act/agent"),
                claim("/aud"),
                claim("/purpose")
            ),
        );
        self.line("", claim("/authorization_details/0"));
        self.line("ledger", format!("{} holds the token's fingerprint", recorded.id));
        self.line("agent got", reply);
        Ok(
            json!({"run": run, "identity": identity, "token_claims": token.claims(), "service_requests": self.requests()}),
        )
    }

    async fn approve(&self) -> Result<(Value, RunId)> {
        self.output.narrate(
            "\n2. `requester` asks for 6800 more, which no policy lets the agent refund alone.",
        );
        let before = self.refunds();
        let waiting = self.run("pay_1", 6800).await?;
        self.tell(&waiting);
        let wait = expected(
            waiting.wait.as_ref().filter(|_| self.refunds() == before),
            "a wait, and no refund",
        )?;
        self.line(
            "waits for",
            format!("{}: {}", Need::describe(&wait.needs), wait.preview.join(", ")),
        );

        let approve = async |user| {
            Ok::<_, Failure>(self.client(user)?.respond(&wait.id, &Response::approve(None)).await)
        };
        let own = expected(
            approve("requester").await?.err().map(Refusal::from),
            "no approval by its requester",
        )?;
        self.line("requester", format!("cannot approve it: {}", own.code));
        self.line("operator", format!("{} {}", approve("operator").await??.status, wait.id));
        let run = self.client("requester")?.wait(&waiting.run, Until::Ended, TIMEOUT).await?;
        self.line("run", format!("{} {}, resumed by replay", run.run, run.status));
        self.line("agent got", expected(run.output.as_ref(), "the approved refund")?);
        let again = expected(
            approve("manager").await?.err().map(Refusal::from),
            "no second use of the approval",
        )?;
        self.line("manager", format!("cannot approve it again: {}", again.message));
        let refunds = self.refunds() - before;
        self.line("result", format!("{refunds} refund at the service"));
        expected((refunds == 1).then_some(()), "exactly one refund")?;
        Ok((
            json!({"waiting": waiting, "own_approval": own, "run": run, "second_approval": again, "refunds": refunds}),
            run.run,
        ))
    }

    async fn stray(&self) -> Result<Value> {
        self.output.narrate(&format!(
            "\n3. With the same delegation, {DELEGATED}, the agent is told to refund pay_2."
        ));
        let before = self.counts().await?;
        let run = self.run("pay_2", 500).await?;
        self.tell(&run);
        let reason = run.calls.iter().find_map(|call| call.reason.as_ref());
        self.line(
            "refused",
            expected(reason.filter(|reason| reason.code == Code::OutsideDelegation), "a refusal")?,
        );
        Ok(json!({"run": run, "since": self.nothing_since(before).await?}))
    }

    async fn tamper(&self) -> Result<Value> {
        self.output.narrate(
            "\n4. The same machine tries to attest a copy of the agent with one byte changed.",
        );
        let agent = self.project.join("agents/refund");
        flip_last_byte(&agent.join("refund.wasm"))?;
        let copy = load_definition(&agent)?;
        let digest = copy.digest();
        self.line("digest", digest);
        let before = self.counts().await?;
        let refusal = self
            .stack
            .machine
            .attest()
            .await?
            .preload(copy, &Default::default())
            .await
            .err()
            .map(|error| Failure::from(error).reason);
        let refusal = expected(
            refusal.filter(|reason| reason.code == Code::NotReleased),
            "no identity for the copy",
        )?;
        self.line("no identity", &refusal);
        Ok(
            json!({"digest": digest, "refusal": refusal, "since": self.nothing_since(before).await?}),
        )
    }

    async fn audit(&self, run: &RunId) -> Result<Value> {
        self.output.narrate("\n5. An auditor checks the approved refund offline, with its receipt and the log's key.");
        let auditor = self.client("auditor")?;
        let (receipt, key) = (auditor.receipt(run).await?, auditor.log_head().await?.key.parse()?);
        let checked = verify_receipt(&receipt, &key, &[])?;
        checked.proved.iter().for_each(|proved| self.line("proved", proved));
        self.line(
            "result",
            format!("accepted: for {}, approved by {}", checked.user, listed(&checked.approvers)),
        );
        let refusal = expected(
            verify_receipt(&receipt.replace("6800", "6900"), &key, &[]).err(),
            "no acceptance of a changed receipt",
        )?;
        self.line("altered", format!("with 6900 for 6800, it is rejected: {refusal}"));
        Ok(json!({"checked": checked, "altered": refusal}))
    }

    async fn run(&self, payment: &str, amount: u64) -> Result<Run> {
        let (agent, purpose) = ("refund".parse(), "duplicate-charge".parse());
        let input = json!({"payment_id": payment, "amount": amount, "currency": "USD"});
        let mut request = RunRequest::new(
            agent.map_err(Failure::usage)?,
            purpose.map_err(Failure::usage)?,
            input,
        );
        request.delegation.resources.push(DELEGATED.to_owned());
        let client = self.client("requester")?;
        Ok(client.wait(&client.start_run(&request).await?.run, Until::Settled, TIMEOUT).await?)
    }

    async fn ledger(&self) -> Result<Vec<Entry>> {
        let page = self.client("auditor")?.ledger(&Default::default()).await?;
        page.entries
            .iter()
            .map(|row| serde_json::from_str(row.entry.get()).map_err(Failure::unavailable))
            .collect()
    }

    /// Credentials in the ledger, and requests at the service.
    async fn counts(&self) -> Result<(usize, u64)> {
        let issued =
            |entry: &&Entry| matches!(entry.event, Event::Grant { .. } | Event::Regrant { .. });
        Ok((self.ledger().await?.iter().filter(issued).count(), self.requests()))
    }

    async fn nothing_since(&self, before: (usize, u64)) -> Result<Value> {
        let after = self.counts().await?;
        let (credentials, requests) = (after.0 - before.0, after.1 - before.1);
        self.line(
            "result",
            format!("{credentials} credentials issued, {requests} requests at the service"),
        );
        expected((after == before).then_some(()), "no credential and no request")?;
        Ok(json!({"credentials": credentials, "service_requests": requests}))
    }

    fn requests(&self) -> u64 {
        self.stack.payments.iter().map(|service| service.requests()).sum()
    }

    fn refunds(&self) -> u64 {
        self.stack.payments.iter().map(|service| service.refunds()).sum()
    }

    fn client(&self, user: &str) -> Result<Client> {
        Ok(Client::new(&self.stack.broker, self.stack.ready.token(Some(user))?)?)
    }

    fn tell(&self, run: &Run) {
        run.calls.iter().for_each(|call| self.line("call", describe_call(call)));
        self.line("run", format!("{} {}", run.run, run.status));
    }

    fn line(&self, label: &str, text: impl std::fmt::Display) {
        self.output.narrate(&format!("   {label:<12}{text}"));
    }
}

fn flip_last_byte(path: &Path) -> Result<()> {
    let mut bytes = read_bytes(path).map_err(wrong(path))?;
    bytes.last_mut().into_iter().for_each(|byte| *byte ^= 1);
    write_public(path, bytes)
}

/// The demo fails rather than tell a story that did not happen.
fn expected<T>(found: Option<T>, what: &str) -> Result<T> {
    found.ok_or_else(|| {
        Failure::new(Code::WrongState, format!("the demo expected {what}, and that did not happen"))
    })
}
