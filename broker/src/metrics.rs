//! Prometheus metrics. Events are counted by the broker that sequences them, so each counts once, and off the path of a call.

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets, linear_buckets};
use prometheus_client::registry::Registry;
use surety_base::{Code, Timestamp};
use surety_ledger::Event;
use surety_protocol::{RunStatus, WaitKind, WaitStatus};

use crate::failure::{Result, internal, refuse};

type Labels<const N: usize> = [(&'static str, String); N];

/// Counters that one label tells apart. No label names a tenant or a user.
pub(crate) struct By(&'static str, Family<Labels<1>, Counter>);

pub(crate) struct Metrics {
    registry: Registry,
    requests: By,
    grants: By,
    approvals: By,
    credentials: By,
    denials: By,
    revocations: By,
    pub(crate) attestations: By,
    runs: Family<Labels<1>, Gauge>,
    depth: Histogram,
    latency: Family<Labels<3>, Histogram, fn() -> Histogram>,
    pub(crate) witness_failures: Counter,
    shed: Counter,
    /// A family, so that it has no value while there is no such certificate.
    certificate_expiry: Family<Labels<1>, Gauge>,
}

impl By {
    pub(crate) fn add(&self, value: impl ToString) {
        self.1.get_or_create(&[(self.0, value.to_string())]).inc();
    }
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let mut registry = Registry::with_prefix("surety");
        let mut by = |name: &str, label, help: &str| {
            let family = Family::default();
            registry.register(name, help, family.clone());
            By(label, family)
        };
        let mut metrics = Self {
            requests: by("requests", "decision", "Calls that were decided, lookups too"),
            grants: by("grants", "risk", "Calls that were granted"),
            approvals: by("approvals", "status", "Approvals that reached each status"),
            credentials: by("credentials", "provider", "Credentials that were given out"),
            denials: by("denials", "reason", "Calls and delegations that were refused"),
            revocations: by("revocations", "scope", "Revocations that were made"),
            attestations: by(
                "attestations",
                "result",
                "Evidence that was accepted, or the reason that it was not",
            ),
            runs: Family::default(),
            depth: Histogram::new(linear_buckets(0.0, 1.0, 9)),
            latency: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(0.0005, 2.0, 17))
            }),
            witness_failures: Counter::default(),
            shed: Counter::default(),
            certificate_expiry: Family::default(),
            registry,
        };
        metrics.registry.register(
            "runs",
            "Runs that have not ended, at all replicas",
            metrics.runs.clone(),
        );
        metrics.registry.register(
            "delegation_depth",
            "How many runs are above each new one",
            metrics.depth.clone(),
        );
        metrics.registry.register(
            "http_request_duration_seconds",
            "Time to answer, which some routes spend waiting",
            metrics.latency.clone(),
        );
        metrics.registry.register(
            "witness_failures",
            "Rounds in which a checkpoint did not reach a witness",
            metrics.witness_failures.clone(),
        );
        metrics.registry.register(
            "shed",
            "Requests that were refused for load",
            metrics.shed.clone(),
        );
        metrics.registry.register(
            "certificate_expiry_timestamp_seconds",
            "When the certificate from the operator's PKI expires",
            metrics.certificate_expiry.clone(),
        );
        metrics
    }

    pub(crate) fn note_certificate(&self, expires: Timestamp) {
        self.certificate_expiry
            .get_or_create(&[("setting", "tls".to_owned())])
            .set(expires.unix_seconds());
    }

    pub(crate) fn count(&self, event: &Event) {
        match event {
            Event::Grant { risk, credential, .. } => {
                self.requests.add("allow");
                self.grants.add(risk);
                self.credentials.add(credential.provider);
            }
            Event::Regrant { credential, .. } => self.credentials.add(credential.provider),
            Event::Handoff { .. } | Event::Access { .. } => self.requests.add("allow"),
            Event::Wait { waits_for, .. } => {
                self.requests.add("wait");
                if *waits_for == WaitKind::Approval {
                    self.approvals.add("requested");
                }
            }
            Event::WaitChange { wait, status, .. }
                if *status != WaitStatus::Pending
                    && wait.as_str().starts_with(WaitKind::Approval.as_str()) =>
            {
                self.approvals.add(status)
            }
            Event::Denial { reason, .. } => {
                self.requests.add("deny");
                self.denials.add(reason);
            }
            Event::Delegation { refused: Some(reason), .. } => self.denials.add(reason),
            Event::Delegation { depth, .. } => self.depth.observe((*depth).into()),
            Event::Revocation { revocation, .. } if revocation.lifted.is_none() => {
                self.revocations.add(revocation.scope)
            }
            _ => {}
        }
    }

    pub(crate) fn set_runs(&self, status: RunStatus, count: u64) {
        self.runs.get_or_create(&[("status", status.to_string())]).set(count.cast_signed());
    }

    pub(crate) fn time(&self, method: &str, route: &str, status: u16, taken: Duration) {
        let labels = [
            ("method", method.to_owned()),
            ("route", route.to_owned()),
            ("status", status.to_string()),
        ];
        self.latency.get_or_create(&labels).observe(taken.as_secs_f64());
    }

    /// Refuses a request for load, and counts that.
    pub(crate) fn shed<T>(&self, why: impl std::fmt::Display) -> Result<T> {
        self.shed.inc();
        refuse(Code::Overloaded, format!("{why}: try again shortly"))
    }

    pub(crate) fn encode(&self) -> Result<String> {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry).map_err(internal)?;
        Ok(text)
    }
}
