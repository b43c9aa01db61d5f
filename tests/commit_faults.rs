//! A replica whose cache is out of date, a commit whose reply is lost, and one that comes too late.

use axum::body::Body;
use axum::response::IntoResponse;
use futures_util::stream;
use serde_json::{Value, json};
use surety_base::Timestamp;
use surety_client::{BrokerAddress, ClientError};
use surety_protocol::runtime::call::{CallRequest, Next, Outcome, OutcomeReport};
use surety_protocol::runtime::claim::ClaimId;
use surety_protocol::runtime::journal::CallResult;
use surety_runtime::broker::WorkloadClient;

use crate::harness::{
    Applicant, Cluster, Dev, Folder, GATEWAY, SETTINGS, Site, block_on, eventually, postgres,
    refund_of, refusal, text,
};

/// One run, whose calls all go to one replica.
struct Played {
    client: WorkloadClient,
    claim: ClaimId,
    step: u32,
}

fn cluster() -> Option<Cluster> {
    let site = Site::empty("--set claim_seconds=600");
    site.replace(SETTINGS, "facts.payment =", "# facts.payment =");
    site.write(crate::harness::POLICIES, include_str!("../benches/refunds.cedar"));
    Cluster::from(site.install("sim-snp"))
}

fn entries(cluster: &Cluster, kind: &str) -> Vec<Value> {
    cluster.ledger("").into_iter().filter(|entry| entry["kind"] == kind).collect()
}

impl Played {
    fn at(cluster: &Cluster, replica: usize) -> Self {
        cluster.start("refund", "--detach", &json!({})).succeeds();
        let mut applicant = Applicant::new(cluster);
        applicant.broker =
            BrokerAddress::new(&cluster.urls[replica], &cluster.read("ca.pem")).unwrap();
        let client = applicant.client();
        Self { claim: Applicant::claim(&client).unwrap().unwrap().id, client, step: 0 }
    }

    fn ask(&self, amount: u64) -> Result<Next, ClientError> {
        let (capability, arguments) =
            ("payments.refund".to_owned(), refund_of("pay_1", amount).to_string());
        block_on(self.client.call(&CallRequest {
            claim: self.claim.clone(),
            step: self.step,
            capability,
            arguments,
            twins: 0,
        }))
    }

    /// `done`, `wait`, or the code of the denial.
    fn refund(&mut self, amount: u64) -> String {
        let mut next = self.ask(amount).unwrap();
        if let Next::Send(_) = next {
            let outcome =
                Outcome::Replied { headers: Default::default(), status: 200, body: "{}".into() };
            let (claim, step) = (self.claim.clone(), self.step);
            let report = OutcomeReport {
                claim,
                step,
                fact: None,
                outcome,
                session: None,
                twins: 0,
                next: None,
            };
            next = block_on(self.client.report(&report)).unwrap();
        }
        let Next::Continue(entry) = next else { return "wait".to_owned() };
        self.step += 1;
        match entry.result {
            CallResult::Reply(_) => "done".to_owned(),
            CallResult::Failure(why) => why.code.to_string(),
        }
    }
}

#[test]
fn invariant_4_a_stale_cache_grants_nothing_after_a_revocation_at_another_replica() {
    let Some(cluster) = cluster() else { return };
    let mut run = Played::at(&cluster, 0);
    let at_the_other =
        |line: &str| cluster.surety(&format!("{line} --url {}", cluster.urls[1])).succeeds();
    assert_eq!(run.refund(1), "done");
    let revocation = at_the_other("revoke capability payments.refund");
    assert_eq!(run.refund(2), "revoked");
    at_the_other(&format!("revocations lift {}", text(&revocation["id"])));
    assert_eq!(run.refund(3), "done");

    cluster.append(crate::harness::POLICIES, "forbid (principal, action == Action::\"payments.refund\", resource) when { context.arguments.amount == 4 };");
    cluster.apply(&format!("--url {}", cluster.urls[1])).succeeds();
    assert_eq!([run.refund(4), run.refund(5)], ["policy_denied", "done"]);
    at_the_other("revoke agent refund");
    assert_eq!(refusal(run.ask(6)), "claim_lost");
    assert_eq!(entries(&cluster, "grant").len(), 3);
}

#[test]
fn invariant_2_a_stale_cache_passes_no_limit_after_a_spend_at_another_replica() {
    let Some(cluster) = cluster() else { return };
    let [mut one, mut other] = [0, 1].map(|replica| Played::at(&cluster, replica));
    // Refunds of a payment pass up to 1,000, and each replica last saw its own.
    assert_eq!(
        [one.refund(400), other.refund(300), one.refund(200), other.refund(101)],
        ["done", "done", "done", "wait"]
    );
    assert_eq!([one.refund(100), one.refund(1)], ["done", "wait"]);
}

#[test]
fn invariant_6_a_commit_whose_reply_is_lost_releases_nothing_and_is_charged_once() {
    let Some(cluster) = cluster() else { return };
    let (mut run, database) = (Played::at(&cluster, 0), &cluster.database);
    assert_eq!(run.refund(100), "done");
    cluster.surety("audit checkpoint").succeeds();
    // A commit that waits for a standby which never comes has been made, and has not said so.
    database.wait_for_standby("absent");
    std::thread::scope(|threads| {
        let asking = threads.spawn(|| run.ask(800));
        let end =
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
        eventually("the call to fail", || {
            database.query(end);
            asking.is_finished().then_some(())
        });
        assert_eq!(refusal(asking.join().unwrap()), "unavailable");
    });
    database.wait_for_standby("");
    assert_eq!(entries(&cluster, "grant").len(), 2);
    assert_eq!([run.refund(800), run.refund(100), run.refund(1)], ["done", "done", "wait"]);
    assert_eq!((entries(&cluster, "grant").len(), entries(&cluster, "regrant").len()), (3, 1));
}

#[test]
fn a_gateways_charge_that_cannot_commit_within_its_window_is_decided_again() {
    let (folder, Some(url)) = (Folder::new(), postgres()) else { return };
    folder.append(GATEWAY, "delegation.limits.amount = 6000\nwindow_seconds = 1");
    let dev = Dev::with(folder, &format!("--database {url}"));
    let (release, released) = tokio::sync::watch::channel(false);
    dev.tool.script(move |seen| {
        let mut released = released.clone();
        let payment = async move {
            released
                .wait_for(|it| *it)
                .await
                .map(|_| r#"{"id": "pay_1", "amount": 50000, "currency": "USD"}"#)
        };
        (!seen.is_refund()).then(|| Body::from_stream(stream::once(payment)).into_response())
    });
    let (database, connection) =
        block_on(tokio_postgres::connect(&url, tokio_postgres::NoTls)).unwrap();
    let unlocked = std::thread::scope(|threads| {
        let call = threads
            .spawn(|| dev.mcp("requester").outcome("payments_refund", &refund_of("pay_1", 5)));
        eventually("the lookup", || dev.tool.requests().pop());
        // The refund is decided once its lookup has answered, and then waits for this lock until its window is over.
        let unlocked = block_on(async {
            tokio::spawn(connection);
            database.batch_execute("BEGIN; SELECT 1 FROM tenants FOR UPDATE").await.unwrap();
            release.send_replace(true);
            database.batch_execute("SELECT pg_sleep(3)").await.unwrap();
            let unlocked = Timestamp::now();
            database.batch_execute("COMMIT").await.map(|()| unlocked).unwrap()
        });
        assert_eq!(call.join().unwrap(), "done");
        unlocked
    });
    let decided: Timestamp = text(&dev.entries("grant").pop().unwrap()["at"]).parse().unwrap();
    assert!(
        decided.unix_seconds() >= unlocked.unix_seconds(),
        "{decided} is in a window before that of {unlocked}"
    );
    assert_eq!(dev.tool.refunds("pay_1").len(), 1);
}
