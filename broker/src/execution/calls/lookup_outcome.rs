//! A lookup's outcome and the call that waits for it, in one request and one commit.
//!
//! Nothing else can follow an outcome this way: an agent learns a result only once it is in the journal.

use surety_credentials::PeerCertificate;
use surety_protocol::runtime::call::{Next, OutcomeReport};
use surety_store::Source;

use crate::execution::calls::CallPath;
use crate::execution::calls::plan::{Plan, Progress};
use crate::execution::outcomes::Recorded;

impl CallPath {
    /// It only saves time. After `None` the outcome is reported by itself, and the runtime asks for the call again.
    pub(crate) async fn report_and_call(
        &self,
        certificate: &PeerCertificate,
        report: &OutcomeReport,
    ) -> Option<Next> {
        let request = report.next.as_ref().filter(|it| {
            report.fact.is_some() && (&it.claim, it.step) == (&report.claim, report.step)
        })?;
        let reader = &self.store.reader(&certificate.tenant, Source::Cache);
        let (workload, bundle) = self.workloads.authenticate(certificate, reader).await.ok()?;
        let Recorded { change: outcome, call: lookup, .. } =
            self.outcomes.record(reader, &workload, report).await.ok()??;
        if !outcome.can_be_followed() || lookup.reply.is_none() {
            return None;
        }

        let (run, mut progress) = (Some(outcome.run.clone()), Progress::default());
        let mut step =
            self.load_step(reader, &workload, bundle, run, request, progress.clone()).await.ok()?;
        let stored = step.stored_calls.iter_mut().find(|call| call.fact == lookup.fact)?;
        *stored = lookup;
        let Plan::Commit(change, reply) = step.decide(request).await.ok()? else { return None };
        let committed = self.commit(outcome.followed_by(*change), reader).await.ok()?;
        reply.release(&committed, &mut progress).ok()
    }
}
