//! How each definition's calls have gone, for the risk score and for core resources.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use surety_base::{Code, Layer};
use surety_policy::{Action, Experience};
use surety_protocol::CallState;
use surety_protocol::authority::delegation::Fraction;
use surety_protocol::authority::resource::ResourceId;

use crate::driver::{list, row, sql};
use crate::{RunChange, Store, StoreError, StoredCall, StoredRun};

/// Trouble halves in this time, so that a refused agent is not refused for ever.
const HALF_LIFE: Duration = Duration::from_secs(86_400);

/// The rows that a call's end will count in.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tracking {
    capability: String,
    resources: Vec<String>,
    size: u64,
    spacing: Duration,
}

impl StoredRun {
    pub fn tracking(&self, action: &Action, spacing: Duration) -> Tracking {
        let resources =
            action.resources.iter().map(|id| self.experience_key(action, Some(id))).collect();
        Tracking {
            capability: self.experience_key(action, None),
            resources,
            size: action.size(),
            spacing,
        }
    }

    fn experience_key(&self, action: &Action, resource: Option<&ResourceId>) -> String {
        let (digest, resource) =
            (self.spec.agent.digest.to_hex(), resource.map_or("", ResourceId::as_str));
        self.keyring.keyed_hash(&[
            "experience",
            self.tenant.as_str(),
            &digest,
            action.capability.as_str(),
            resource,
        ])
    }
}

impl Store {
    pub async fn experience(
        &self,
        run: &StoredRun,
        action: &Action,
    ) -> Result<Experience, StoreError> {
        let Tracking { capability, resources, .. } = run.tracking(action, Duration::ZERO);
        let keys: Vec<_> = resources.iter().chain([&capability]).collect();
        let text = "SELECT subject, successes, changed, trouble, largest FROM {each}($2{json}) \
                    {look_up} experience WHERE tenant = $1 AND subject = value {end_look_up}";
        let mut experience = Experience::default();
        for mut row in self.driver.rows(sql!(text, &run.tenant, list(&keys)?)).await? {
            let (key, successes) = (row.text::<String>()?, row.integer()?.unsigned_abs());
            if let Some((_, id)) =
                resources.iter().zip(&action.resources).find(|(own, _)| **own == key)
            {
                experience.streaks.insert(id.clone(), successes);
                continue;
            }
            let halvings = run.now.since(row.time()?).as_secs() / HALF_LIFE.as_secs();
            experience.trouble =
                Fraction::ratio(row.integer()?.unsigned_abs() >> halvings.min(10), 1000);
            (experience.has_succeeded, experience.largest) =
                (successes > 0, row.integer()?.unsigned_abs());
        }
        Ok(experience)
    }
}

impl RunChange {
    /// So that no call passes on a streak which a failure has ended meanwhile.
    pub fn require_streak(&mut self, action: &Action, resource: &ResourceId, least: u64) {
        let text =
            "SELECT 1 FROM experience WHERE tenant = $1 AND subject = $2 AND successes >= $3";
        let key = self.run.experience_key(action, Some(resource));
        self.change.commit.require_row(text, row![&self.run.tenant, key, least]);
    }

    /// These updates rest on nothing that was read, so they never conflict.
    pub(crate) fn count(&mut self, call: &StoredCall, tracking: &Tracking) {
        let Some(went_well) = went_well(call) else { return };
        let (tenant, now) = (&self.run.tenant, self.run.now);
        // Each call counts a fifth.
        let overall = "INSERT INTO experience (tenant, subject, successes, changed, trouble, largest) \
             VALUES ($1, $2, $3, $4, (1 - $3) * 200, $5) ON CONFLICT (tenant, subject) DO UPDATE SET \
                       successes = experience.successes + $3, changed = $4, \
                       trouble = CASE WHEN $4 - experience.changed >= 10 * $6 THEN 0 WHEN $4 <= experience.changed THEN experience.trouble \
                       ELSE experience.trouble >> CAST(($4 - experience.changed) / $6 AS INTEGER) END * 4 / 5 + (1 - $3) * 200, \
                       largest = CASE WHEN experience.largest < $5 THEN $5 ELSE experience.largest END";
        let (key, size) = (tracking.capability.as_str(), if went_well { tracking.size } else { 0 });
        self.change.commit.rows.push(sql!(
            overall,
            tenant,
            key,
            u32::from(went_well),
            now,
            size,
            HALF_LIFE
        ));
        // Somebody with no authority over a resource must not end its streak for those who have.
        let layer = call.reason.as_ref().and_then(|reason| reason.layer);
        let had_authority =
            !matches!(layer, Some(Layer::User | Layer::Purpose | Layer::Delegation));
        for key in tracking.resources.iter().filter(|_| had_authority) {
            let grow = "INSERT INTO experience (tenant, subject, successes, changed, trouble, largest) \
             VALUES ($1, $2, 1, $3, 0, 0) ON CONFLICT (tenant, subject) DO UPDATE SET \
                        successes = experience.successes + 1, changed = $3 WHERE experience.successes = 0 OR experience.changed + $4 <= $3";
            // It sorts after `grow`, so in one transaction a failure ends a streak whichever came first.
            let update = match went_well {
                true => sql!(grow, tenant, key.as_str(), now, tracking.spacing),
                false => sql!(
                    "UPDATE experience SET successes = 0 WHERE tenant = $1 AND subject = $2",
                    tenant,
                    key.as_str()
                ),
            };
            self.change.commit.rows.push(update);
        }
    }
}

/// `None` where its end says nothing of the agent. Its own score is among those, or a refusal would feed itself.
fn went_well(call: &StoredCall) -> Option<bool> {
    match call.reason.as_ref().map(|reason| &reason.code) {
        None => Some(true),
        _ if call.state == CallState::Unsent => None,
        Some(Code::RiskTooHigh | Code::PolicyUnavailable | Code::FactUnavailable) => None,
        Some(Code::ApprovalExpired | Code::Unanswered | Code::Cancelled) => None,
        Some(_) => Some(false),
    }
}
