//! A broker with many agents, and 64 attested workloads that hold runs of 64 of them, for as many users.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use jsonwebtoken::jwk::JwkSet;
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use serde_json::{Value, json};
use surety_base::key::SigningKey;
use surety_client::{Client, RevocationRequest, RunRequest, Scope};
use surety_protocol::routes;
use surety_protocol::runtime::call::{CallRequest, Next, Outcome, OutcomeReport};
use surety_protocol::runtime::claim::ClaimId;
use surety_runtime::broker::WorkloadClient;

use crate::harness::{
    Applicant, Guest, POLICIES, SETTINGS, Site, block_on, probe, refund_of, text,
};
use crate::load::{Connection, Contender, Request, Sample, post};

pub(crate) const WORKLOADS: usize = 64;
/// A run has one call at a time, so this many calls go over a connection before their outcomes do.
const RUNS_EACH: usize = 32;
pub(crate) const LONG_LIVED: &str =
    "--set runs_per_minute=1000000 --set claim_seconds=600 --set identity_seconds=3600";

/// It names payments, so that two fleets at one broker share none.
static ROUNDS: AtomicUsize = AtomicUsize::new(0);

pub(crate) struct Fleet {
    /// Connections go to these in turn.
    pub(crate) urls: Vec<String>,
    /// Whether the calls of a round draw on only four payments' totals.
    pub(crate) is_contended: bool,
    /// The commits of the calls' outcomes, for each measurement.
    pub(crate) outcomes: Vec<Sample>,
    workloads: Vec<Workload>,
    admin: Client,
    ca: String,
    keys: JwkSet,
    renewed: Instant,
}

struct Workload {
    client: WorkloadClient,
    claims: Vec<ClaimId>,
    step: u32,
}

/// Each agent has a policy of its own, and there is a revocation for every two.
pub(crate) fn site_with(agents: usize) -> Site {
    let site = Site::installed(LONG_LIVED);
    let (component, mut names) = (Guest::default().build(), String::new());
    let mut policies = include_str!("refunds.cedar").to_owned();
    for name in (0..agents).map(|number| format!("agent-{number}")) {
        let manifest = format!(
            "name = '{name}'\ncomponent = 'agent.wasm'\ncapabilities = ['payments.refund']\nlimits.steps = 10000"
        );
        site.write(&format!("project/agents/{name}/agent.toml"), manifest);
        site.write(&format!("project/agents/{name}/agent.wasm"), &component);
        names += &format!("'{name}', ");
        policies += &format!(
            "forbid (principal, action == Action::\"payments.refund\", resource) when {{ context.agent.name == \"{name}\" && context.arguments.amount > 500 }};\n"
        );
    }
    site.write(POLICIES, policies);
    site.replace(SETTINGS, "\nagents = [", &format!("\nagents = [{names}"));
    site.replace(SETTINGS, "facts.payment =", "# facts.payment =");
    site.purpose("limits = { amount = 1000000 }\ndelegation_seconds = 7200");
    release(&site);
    let admin = site.client(json!({}));
    for first in (0..agents / 2).step_by(50) {
        let revoke = async |number: usize| {
            let mut request =
                RevocationRequest::new(Scope::Subject, Some(format!("gone-{number}")));
            request.unseen = true;
            admin.revoke(&request).await.unwrap()
        };
        block_on(join_all((first..first + 50).map(revoke)));
    }
    site
}

/// An agent that can refund needs two admins.
pub(crate) fn release(site: &Site) {
    site.apply("").is_refused(3, "second_person_required");
    site.apply(&site.as_user("second-admin", json!({}))).succeeds();
}

pub(crate) fn run_request(agent: &str, input: Value) -> RunRequest {
    let mut request =
        RunRequest::new(agent.parse().unwrap(), "duplicate-charge".parse().unwrap(), input);
    request.delegation.resources.push("payment/*".to_owned());
    request
}

impl Fleet {
    pub(crate) fn at(site: &Site) -> Self {
        let mut applicant = Applicant::new(site);
        let workload = |number: usize| {
            let agent = format!("agent-{number}");
            let user = site.client(json!({"sub": format!("user-{number}")}));
            let start = async |_| user.start_run(&run_request(&agent, json!({}))).await.unwrap();
            let runs = block_on(join_all((0..RUNS_EACH).map(start)));
            (applicant.digest, applicant.key) =
                (Some(runs[0].digest), SigningKey::generate().unwrap());
            let client = applicant.client();
            let claims =
                runs.iter().map(|_| Applicant::claim(&client).unwrap().unwrap().id).collect();
            Workload { client, claims, step: 0 }
        };
        let (workloads, ca) = ((0..WORKLOADS).map(workload).collect(), site.read("ca.pem"));
        Self {
            urls: vec![site.url.clone()],
            is_contended: false,
            outcomes: Vec::new(),
            workloads,
            admin: site.client(json!({})),
            keys: serde_json::from_value(
                probe(&format!("{}{}", site.url, routes::JWKS), Some(&ca)).1,
            )
            .unwrap(),
            ca,
            renewed: Instant::now(),
        }
    }

    /// Waits until every entry has its place in the log.
    pub(crate) fn entries(&self) -> u64 {
        block_on(self.admin.log_head()).unwrap().size
    }

    pub(crate) fn fill_ledger(&mut self, entries: u64) {
        while self.entries() < entries {
            self.measure(WORKLOADS, Duration::from_millis(1));
        }
    }

    /// The sequencer's work is a part of the cost.
    fn exchange(
        &self,
        sample: &mut Sample,
        open: &mut [Connection],
        request: impl Fn(usize, &ClaimId, u32) -> Request,
    ) -> Vec<Vec<Value>> {
        let own = |(index, it): (usize, &Workload)| {
            (index * RUNS_EACH..)
                .zip(&it.claims)
                .map(|(number, claim)| request(number, claim, it.step))
                .collect()
        };
        let requests = self.workloads[..open.len()].iter().enumerate().map(own).collect();
        sample.exchange(open, requests, || _ = self.entries())
    }

    /// Each run makes one call, and then each reports its outcome.
    fn round(&mut self, open: &mut [Connection], calls: &mut Sample, outcomes: &mut Sample) {
        let round = ROUNDS.fetch_add(1, Ordering::Relaxed);
        // A payment's refunds pass up to 1,000.
        let payment = |number: usize| {
            format!(
                "pay_{round}_{}",
                if self.is_contended { number % RUNS_EACH / 8 } else { number }
            )
        };
        let grants = self.exchange(calls, open, |number, claim, step| {
            let (capability, arguments) =
                ("payments.refund".to_owned(), refund_of(&payment(number), 1).to_string());
            post(
                routes::CALLS,
                &CallRequest { claim: claim.clone(), step, capability, arguments, twins: 0 },
            )
        });
        for (number, grant) in grants.into_iter().flatten().enumerate() {
            self.check(grant, &payment(number));
        }
        let replies = self.exchange(outcomes, open, |_, claim, step| {
            let outcome = Outcome::Replied {
                headers: Default::default(),
                status: 200,
                body: "{}".to_owned(),
            };
            post(
                routes::OUTCOMES,
                &OutcomeReport {
                    session: None,
                    claim: claim.clone(),
                    step,
                    fact: None,
                    outcome,
                    twins: 0,
                    next: None,
                },
            )
        });
        assert!(
            replies.iter().flatten().all(|reply| reply["continue"]["result"]["reply"] == "{}"),
            "{}",
            replies[0][0]
        );
        self.workloads[..open.len()].iter_mut().for_each(|it| it.step += 1);
    }

    /// That it holds a token which the broker signed for this payment.
    fn check(&self, reply: Value, payment: &str) {
        let grant = match serde_json::from_value(reply).unwrap() {
            Next::Send(grant) => grant,
            other => panic!("{other:?}"),
        };
        let token = grant.credential.token().unwrap().expose();
        let key =
            self.keys.find(&jsonwebtoken::decode_header(token).unwrap().kid.unwrap()).unwrap();
        let mut validation = Validation::new(Algorithm::ES256);
        validation.set_audience(&["payments"]);
        let claims: Value =
            jsonwebtoken::decode(token, &DecodingKey::from_jwk(key).unwrap(), &validation)
                .unwrap()
                .claims;
        assert_eq!(
            text(&claims["authorization_details"][0]["resources"][0]),
            format!("payment/{payment}")
        );
    }

    fn renew_claims(&mut self) {
        let renew = async |it: &Workload| {
            for claim in &it.claims {
                it.client.renew(claim).await.unwrap();
            }
        };
        block_on(join_all(self.workloads.iter().map(renew)));
        self.renewed = Instant::now();
    }
}

impl Contender for Fleet {
    fn measure(&mut self, connections: usize, time: Duration) -> Sample {
        if self.renewed.elapsed() > Duration::from_secs(300) {
            self.renew_claims();
        }
        let open = |(it, url): (&Workload, &String)| {
            Connection::open(url, it.client.tls_to_service(Some(&self.ca)).unwrap())
        };
        let mut open: Vec<_> =
            self.workloads[..connections].iter().zip(self.urls.iter().cycle()).map(open).collect();
        let (mut calls, mut outcomes) = <(Sample, Sample)>::default();
        let before = self.entries();
        while calls.elapsed < time {
            self.round(&mut open, &mut calls, &mut outcomes);
        }
        assert_eq!(self.entries() - before, 2 * calls.latencies.len() as u64);
        self.outcomes.push(outcomes);
        calls
    }
}
