//! Calls, denials and the time to approval, by day.

use std::ops::ControlFlow;
use std::time::Duration;

use surety_console::{Day, Overview};
use surety_protocol::{WaitFilter, WaitKind, WaitQuery, Zone};
use surety_store::{Direction, IndexKey, NoteAct};

use crate::audit::search::Search;
use crate::failure::Result;
use crate::identity::users::{ADMIN_ROLE, AUDITOR_ROLE, SignedIn};
use crate::paging::scan;

const DAYS: usize = 14;

impl Search {
    pub(crate) async fn overview(&self, user: &SignedIn, zone: &Zone) -> Result<Overview> {
        user.require_role(&[AUDITOR_ROLE, ADMIN_ROLE], "seeing the overview")?;
        let tenant = &user.account.tenant;
        let (head, bounds) = (
            self.sequencer.fresh_head(tenant).await?,
            zone.last_days(self.store.now().await?, DAYS),
        );
        let allowed = self
            .store
            .count_by_period(
                tenant,
                &head,
                &["grant", "handoff", "access"].map(IndexKey::kind),
                &bounds,
            )
            .await?;
        let denied =
            self.store.count_by_period(tenant, &head, &[IndexKey::kind("denial")], &bounds).await?;

        let (mut query, mut waited) = (WaitQuery::default(), vec![Vec::<Duration>::new(); DAYS]);
        (query.status, query.conditions.since) =
            (Some(WaitFilter::Approved), bounds.first().copied());
        let approvals = self.waits(user, &[WaitKind::Approval], &query).await?;
        let gave_up_at = scan(&approvals, None, Direction::Onward, |(_, wait)| {
            let day = bounds.partition_point(|start| *start <= wait.input.now).checked_sub(1);
            if let Some(times) = day.and_then(|it| waited.get_mut(it)) {
                times.extend(
                    wait.notes
                        .iter()
                        .rfind(|it| it.act == NoteAct::Approve)
                        .map(|last| last.at.since(wait.input.now)),
                );
            }
            ControlFlow::Continue(())
        })
        .await?;
        let days = bounds.iter().zip(allowed).zip(denied).zip(waited).map(
            |(((start, allowed), denied), mut times)| {
                times.sort();
                Day {
                    date: zone.day(*start),
                    allowed,
                    denied,
                    approvals: times.len(),
                    median_wait: times.get(times.len() / 2).copied(),
                }
            },
        );
        Ok(Overview {
            days: days.collect(),
            approvals_since: gave_up_at.map(|(_, wait)| wait.input.now),
        })
    }
}
