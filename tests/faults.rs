//! Refunds under random kills, database crashes, lost replies and errors, by an agent that retries.
//! `check_faults.py` judges what came of them.
//!
//! The seed decides the refunds and the faults, though not how they interleave. `scripts/faults` runs the long form.

use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::http::StatusCode;
use serde_json::{Value, json};
use surety_client::{
    Client, ClientError, Response, RevocationRequest, Run, RunRequest, Scope, Timestamp, Until,
};

use crate::harness::{
    Cluster, Database, Dice, Guest, Process, Relay, Seen, Site, TIMEOUT, block_on, eventually,
    provided,
};

const DRIVERS: usize = 8;
const RUNS_PER_USER: u64 = 20;
const RUNS_BETWEEN_FAULTS: u64 = 15;

struct Users {
    each: Vec<Client>,
    operator: Client,
    admin: Client,
    /// What they asked for and were told, as the checker reads it.
    diary: Mutex<Vec<Value>>,
}

/// The brokers behind a balancer: two on PostgreSQL, or one on SQLite.
struct Stack {
    replicas: Vec<Option<Process>>,
    balancer: Relay,
    database: Option<Database>,
    site: Site,
}

impl Stack {
    fn on_postgresql(site: Site) -> Option<Self> {
        let Cluster { replicas, balancer, database, site, .. } = Cluster::from(site)?;
        Some(Self { replicas: replicas.into(), balancer, database: Some(database), site })
    }

    fn on_sqlite(mut site: Site) -> Option<Self> {
        site.broker = None;
        let ([_], balancer) = site.balance();
        Some(Self { replicas: vec![Some(site.replica(0))], balancer, database: None, site })
    }
}

impl std::ops::Deref for Stack {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

/// Repeats a request until the broker answers it.
fn insist<T, F: Future<Output = Result<T, ClientError>>>(
    request: impl Fn() -> F,
) -> Result<T, ClientError> {
    eventually("an answer", || {
        Some(block_on(request()))
            .filter(|answer| !answer.as_ref().is_err_and(ClientError::is_temporary))
    })
}

/// It sends its refund again after any error, three times in all.
fn agent_that_retries() -> Vec<u8> {
    let retry = |guest: Guest| {
        guest
            .then("(if (i32.load8_u (i32.const 0)) (then")
            .call_with_input("payments.refund")
            .then("))")
    };
    retry(retry(Guest::default().call_with_input("payments.refund"))).build()
}

/// The service makes every refund, even when it then answers with an error, except those that get 429.
/// It ignores idempotency keys, so any second send would pay again.
fn status_of(refund: &Seen) -> StatusCode {
    let roll = Dice(refund.token().to_owned()).below(40) as usize;
    let errors = [500, 503, 408, 409, 303, 429, 429, 429, 429, 429];
    errors.get(roll).map_or(StatusCode::OK, |code| StatusCode::from_u16(*code).unwrap())
}

impl Users {
    fn note(&self, event: Value) {
        self.diary.lock().unwrap().push(event);
    }

    fn refund(&self, index: u64, mut dice: Dice) {
        let user = index / RUNS_PER_USER;
        // Neighbours share a payment, so they race for its total.
        let payment = format!("pay_{}", (index + dice.below(DRIVERS as u64)) / 3);
        let amount = 100 + dice.below(500);
        let input = json!({"payment_id": payment, "amount": amount, "currency": "USD"});
        let mut request =
            RunRequest::new("refund".parse().unwrap(), "duplicate-charge".parse().unwrap(), input);
        let (resource, limit) = match dice.below(20) {
            0 => ("another".to_owned(), amount),
            1 => (payment, amount - 1),
            _ => (payment, amount),
        };
        request.delegation = serde_json::from_value(
            json!({"resources": [format!("payment/{resource}")], "limits": {"amount": limit}}),
        )
        .unwrap();
        match insist(|| self.each[user as usize].start_run(&request)) {
            Err(why) => {
                return assert_eq!(why.code().map(|code| code.as_str()), Some("revoked"), "{why}");
            }
            Ok(_) => self.note(
                json!({"event": "started", "user": format!("user-{user}"), "request": request}),
            ),
        }
        if index % (3 * RUNS_PER_USER) == RUNS_PER_USER - 1 {
            self.revoke(Scope::Subject, format!("user-{user}"));
        } else if dice.below(15) == 0 {
            std::thread::sleep(Duration::from_millis(dice.below(300)));
            self.revoke(Scope::Run, request.id.to_string());
        }
        let mut run = self.settled(&request);
        while let Some(approval) = run.approval.clone() {
            let response =
                if dice.below(4) == 0 { Response::reject(None) } else { Response::approve(None) };
            self.note(json!({"event": "responded", "approval": approval, "response": response}));
            // Twice, as a double click would. The run may have been revoked meanwhile.
            (0..2).for_each(|_| _ = insist(|| self.operator.respond(&approval, &response)));
            run = self.settled(&request);
        }
    }

    fn settled(&self, request: &RunRequest) -> Run {
        let run = insist(|| self.admin.wait(&request.id, Until::Settled, TIMEOUT)).unwrap();
        assert!(Until::Settled.reached(run.status), "{run:?}");
        run
    }

    fn revoke(&self, scope: Scope, target: String) {
        let request = RevocationRequest::new(scope, Some(target.clone()));
        let made = insist(|| self.admin.revoke(&request)).unwrap();
        self.note(json!({"event": "revoked", "id": made.id, "target": target, "acknowledged": Timestamp::now().unix_millis()}));
    }
}

#[test]
fn invariant_1_to_7_hold_under_kills_database_crashes_and_lost_replies_on_postgresql() {
    survive_faults(Stack::on_postgresql, 240);
}

#[test]
fn invariant_1_to_7_hold_under_kills_and_lost_replies_on_sqlite() {
    survive_faults(Stack::on_sqlite, 120);
}

fn survive_faults(stack: fn(Site) -> Option<Stack>, usual_runs: u64) {
    let Some(python) = provided("SURETY_TEST_PYTHON") else { return };
    let seed = std::env::var("SURETY_FAULT_SEED").unwrap_or("1".to_owned());
    let total = std::env::var("SURETY_FAULT_RUNS").map_or(usual_runs, |runs| runs.parse().unwrap());
    let dice = |name: &str| Dice(format!("{seed} {name}"));

    let site = Site::empty("--set identity_seconds=10 --set claim_seconds=2");
    site.write("project/agents/refund/refund.wasm", agent_that_retries());
    let site = site.install("sim-snp");
    let other = format!(
        "[issuers.other]\nurl = \"{}\"\nca = \"issuer.pem\"\naudience = \"other\"",
        site.issuer.url
    );
    site.append(
        "broker.toml",
        &format!(
            "{other}\ntenant = \"other\"\nroles_claim = \"roles\"\nadmins = [\"first-admin\"]"
        ),
    );
    let Some(mut cluster) = stack(site) else { return };
    let to_service = Relay::to(&cluster.tool.url);
    cluster.apply(&format!("--set services.payments.url={}", to_service.url)).succeeds();
    cluster
        .tool
        .answer_refunds(|seen| (status_of(seen), axum::Json(json!({"you_sent": seen.token()}))));
    // The same agent has work in a tenant that no machine serves.
    let in_other = cluster.as_user("first-admin", json!({"aud": "other"}));
    cluster.apply(&in_other).succeeds();
    cluster.refund("other_tenants", 5, &format!("--detach {in_other}")).succeeds();

    let users = Users {
        each: (0..=total / RUNS_PER_USER)
            .map(|user| cluster.client(json!({"sub": format!("user-{user}")})))
            .collect(),
        operator: cluster.client(json!({"sub": "operator", "roles": ["finance_operator"]})),
        admin: cluster.client(json!({})),
        diary: Mutex::default(),
    };
    let mut runtimes = [(); 2].map(|()| Some(cluster.serve("runtime serve")));
    cluster.balancer.lose_replies(100, dice("balancer"));
    to_service.lose_replies(40, dice("service"));
    let (next, mut faults) = (AtomicU64::new(0), [0; 5]);
    std::thread::scope(|threads| {
        let drive = || {
            while let Some(index) =
                Some(next.fetch_add(1, Ordering::SeqCst)).filter(|index| *index < total)
            {
                users.refund(index, dice(&format!("run {index}")));
            }
        };
        let drivers = [(); DRIVERS].map(|()| threads.spawn(drive));
        let (mut dice, mut due, mut deck) = (dice("faults"), RUNS_BETWEEN_FAULTS, Vec::new());
        while !drivers.iter().all(|driver| driver.is_finished()) {
            std::thread::sleep(Duration::from_millis(dice.below(50)));
            if next.load(Ordering::SeqCst) >= due {
                due += RUNS_BETWEEN_FAULTS;
                // Drawn from a deck, so that even a short run meets every kind.
                deck.extend(if deck.is_empty() { 0..faults.len() } else { 0..0 });
                let kind = deck.swap_remove(dice.below(deck.len() as u64) as usize);
                inject(kind, &mut cluster, &mut runtimes, Duration::from_millis(dice.below(500)));
                faults[kind] += 1;
            }
        }
    });
    let lost = [cluster.balancer.lose_no_more(), to_service.lose_no_more()];
    assert!(faults.iter().chain(&lost).all(|count| *count > 0), "{faults:?} {lost:?}");

    // So that late outcomes are in, and nothing changes between the records.
    for mut runtime in runtimes.into_iter().flatten() {
        runtime.signal("TERM");
        runtime.exit_code();
    }
    let mut diary = users.diary.into_inner().unwrap();
    for event in diary.iter_mut().filter(|event| event["event"] == "started") {
        let id = event["request"]["id"].as_str().unwrap().parse().unwrap();
        event["run"] = json!(insist(|| users.admin.run(&id)).unwrap());
    }
    let seen = cluster.tool.requests().into_iter().map(|it| {
        json!({
            "method": it.method, "path": it.target, "token": it.token(), "body": it.body,
            "status": status_of(&it).as_u16(),
            "key": it.headers.get("idempotency-key").map(|key| key.to_str().unwrap()),
        })
    });
    cluster.write("service.json", json!(seen.collect::<Vec<_>>()).to_string());
    cluster.write("diary.json", json!(diary).to_string());
    cluster.write("log.key", crate::harness::text(&cluster.surety("audit key").succeeds()["key"]));
    eventually("an export", || {
        (cluster.surety(&format!("audit export --out other.jsonl --force {in_other}")).exit == 0)
            .then_some(())
    });
    for index in 0..cluster.replicas.len() {
        cluster.write(&format!("seen-{index}.txt"), cluster.read(&format!("witness-{index}.txt")));
    }
    cluster.ledger("");
    for index in 0..cluster.replicas.len() {
        cluster
            .surety(&format!(
                "audit verify ledger.jsonl --key log.key --checkpoint seen-{index}.txt"
            ))
            .succeeds();
    }

    let mut checker = Command::new(format!("{python}/python"));
    let checked = checker
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/check_faults.py"))
        .arg(cluster.path(""))
        .output()
        .unwrap();
    println!(
        "Seed {seed}. Kills of each replica and runtime, and database crashes: {faults:?}. Lost replies of brokers and the service: {lost:?}."
    );
    println!("{}", String::from_utf8_lossy(&checked.stdout));
    assert!(checked.status.success(), "{}", String::from_utf8_lossy(&checked.stderr));
}

fn inject(
    kind: usize,
    cluster: &mut Stack,
    runtimes: &mut [Option<Process>; 2],
    downtime: Duration,
) {
    match (kind, &mut cluster.database) {
        (2 | 3, _) => {
            runtimes[kind - 2] = None;
            std::thread::sleep(downtime);
            runtimes[kind - 2] = Some(cluster.serve("runtime serve"));
        }
        (4, Some(database)) => {
            database.crash();
            std::thread::sleep(downtime);
            database.restart(&cluster.site);
        }
        // SQLite crashes with its broker.
        _ => {
            let index = kind % cluster.replicas.len();
            cluster.replicas[index] = None;
            std::thread::sleep(downtime);
            cluster.replicas[index] = Some(cluster.replica(index));
        }
    }
}
