//! What the runs of one caller at a gateway know of each other.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use surety_base::{DataClass, Digest, PersonId, RunId, TenantId, Timestamp};
use surety_policy::Rejection;
use surety_protocol::authority::delegation::Window;
use surety_protocol::authority::lineage::Lineage;

use crate::driver::{list, sql};
use crate::run::select_runs;
use crate::{Change, RunChange, Store, StoreError, StoredRun, record};

const LONGEST_WINDOW: Duration = Duration::from_secs(86_400);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GatewayCall {
    /// One user, through one OAuth client, at one gateway.
    pub caller: Digest,
    /// The same for that caller's identical requests.
    pub action: Digest,
    pub window: Duration,
    /// A keyed hash of the OAuth client, which is the same at every gateway. Empty in runs of format 1.
    #[serde(default)]
    pub client: String,
    /// The same for that caller's actions that are nearly identical. If the caller has marked it as a new one, a likeness
    /// with that mark comes first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub likenesses: Vec<Digest>,
}

impl GatewayCall {
    /// The end of the window that `time` is in.
    pub(crate) fn window_end(&self, time: Timestamp) -> Timestamp {
        let seconds = (self.window_number(time) + 1).saturating_mul(self.window_seconds());
        Timestamp::from_unix_seconds(seconds.try_into().unwrap_or(i64::MAX))
    }

    fn window_number(&self, time: Timestamp) -> u64 {
        time.unix_seconds().unsigned_abs() / self.window_seconds()
    }

    fn window_seconds(&self) -> u64 {
        self.window.as_secs().max(1)
    }
}

impl Store {
    /// The window of the clock that the caller's limits count in at `time`.
    pub fn window_at(&self, gateway_call: &GatewayCall, time: Timestamp) -> Window {
        let window = gateway_call.window_number(time);
        let of = |window: u64| {
            RunId::from_cause(self.secret_digest(&[
                "session",
                &gateway_call.caller.to_hex(),
                &window.to_string(),
            ]))
        };
        Window { id: of(window), previous: of(window.wrapping_sub(1)) }
    }

    /// The latest run for the action, and when it last changed.
    pub async fn latest_identical_call(
        &self,
        tenant: &TenantId,
        gateway_call: &GatewayCall,
    ) -> Result<Option<(StoredRun, Timestamp)>, StoreError> {
        let text = "SELECT run, touched FROM runs WHERE tenant = $1 AND action <> '' AND action = $2 ORDER BY created DESC LIMIT 1";
        let Some(mut row) =
            self.driver.row(sql!(text, tenant, gateway_call.action.to_hex())).await?
        else {
            return Ok(None);
        };
        let (id, touched) = (row.text()?, row.time()?);
        Ok(self.run(tenant, &id).await?.map(|run| (run, touched)))
    }

    /// The latest run for the action, or for a repeat of it on purpose.
    pub async fn latest_attempt(
        &self,
        tenant: &TenantId,
        action: Digest,
    ) -> Result<Option<StoredRun>, StoreError> {
        let text = "SELECT run FROM gateway_repeats WHERE tenant = $1 AND action = $2 UNION ALL SELECT run FROM ( \
                    SELECT run FROM runs WHERE tenant = $1 AND action <> '' AND action = $2 ORDER BY created DESC LIMIT 1) AS plain";
        let mut runs = Vec::new();
        for id in self.driver.column(sql!(text, tenant, action.to_hex())).await? {
            runs.extend(self.run(tenant, &id).await?);
        }
        Ok(runs.into_iter().max_by_key(|run| run.spec.created))
    }

    /// The latest call with this likeness that was allowed, or has waited for approval.
    pub async fn latest_alike(
        &self,
        tenant: &TenantId,
        likeness: Digest,
    ) -> Result<Option<RunId>, StoreError> {
        let text = "SELECT run FROM gateway_repeats WHERE tenant = $1 AND action = $2";
        Ok(self.driver.column(sql!(text, tenant, likeness.to_hex())).await?.pop())
    }

    /// The highest class of data that the user's client has been given since they last reset that.
    ///
    /// No lock is needed: a label is on disk before its data leaves, and so before any call that could carry that data.
    pub async fn label_of(
        &self,
        run: &StoredRun,
        gateway_call: &GatewayCall,
    ) -> Result<DataClass, StoreError> {
        let text = "SELECT COALESCE(MAX(label), 0) FROM labels WHERE tenant = $1 AND person = $2 AND ($3 = '' OR client IN ('', $3))";
        let rank = self
            .driver
            .count(sql!(text, &run.tenant, &run.spec.user.person, gateway_call.client.as_str()))
            .await?;
        DataClass::ALL.get(rank as usize).copied().ok_or(StoreError::Corrupt("a label"))
    }

    /// All that any gateway has let the run's caller read since the user last reset their label. Empty for other runs.
    pub async fn caller_lineage(&self, run: &StoredRun) -> Result<Lineage, StoreError> {
        let mut lineage = Lineage::default();
        let Some(gateway_call) = &run.spec.gateway_call else { return Ok(lineage) };
        let text =
            "SELECT record FROM caller_lineages WHERE tenant = $1 AND person = $2 AND client = $3";
        let select = sql!(text, &run.tenant, &run.spec.user.person, gateway_call.client.as_str());
        for mut row in self.driver.rows(select).await? {
            lineage.absorb(&record::decode(&row.bytes()?)?);
        }
        Ok(lineage)
    }

    /// Whether the run's caller has acted on any of these resources or services after `time`.
    pub async fn has_acted_since(
        &self,
        run: &StoredRun,
        scopes: &[String],
        time: Timestamp,
    ) -> Result<bool, StoreError> {
        let text = "SELECT at FROM {each}($2{json}) {look_up} gateway_actions WHERE tenant = $1 AND scope = value AND at > $3 {end_look_up}";
        Ok(!self
            .driver
            .by_key(sql!(text, &run.tenant, list(&run.action_scopes(scopes))?, time))
            .await?
            .is_empty())
    }

    /// What people rejected in the caller's runs within the window.
    pub async fn rejections_in_window(
        &self,
        run: &StoredRun,
        gateway_call: &GatewayCall,
    ) -> Result<Vec<Rejection>, StoreError> {
        let since = run
            .now
            .unix_millis()
            .saturating_sub(i64::try_from(gateway_call.window.as_millis()).unwrap_or(i64::MAX));
        let text = select_runs!("caller <> '' AND rejections > 0 AND caller = $2 AND touched > $3");
        let mut rejections = Vec::new();
        for row in
            self.driver.rows(sql!(text, &run.tenant, gateway_call.caller.to_hex(), since)).await?
        {
            rejections.extend(self.read_run(&run.tenant, row)?.state.rejections);
        }
        rejections.sort();
        rejections.dedup();
        Ok(rejections)
    }
}

impl Change {
    /// Raises the label of the run's caller to the run's own. Does nothing for a run that no gateway started.
    pub fn raise_label(&mut self, run: &StoredRun) {
        let text = "INSERT INTO labels (tenant, person, client, label) VALUES ($1, $2, $3, $4) \
                    ON CONFLICT (tenant, person, client) DO UPDATE SET label = $4 WHERE labels.label < $4";
        let raise = |gateway_call: &GatewayCall| {
            sql!(
                text,
                &run.tenant,
                &run.spec.user.person,
                gateway_call.client.as_str(),
                run.state.label as u32
            )
        };
        self.commit.rows.extend(run.spec.caller().map(raise));
    }

    pub fn reset_labels(&mut self, person: &PersonId) {
        self.commit.writes.extend([
            sql!("DELETE FROM labels WHERE tenant = $1 AND person = $2", &self.tenant, person),
            sql!(
                "DELETE FROM caller_lineages WHERE tenant = $1 AND person = $2",
                &self.tenant,
                person
            ),
        ]);
    }
}

impl RunChange {
    /// Notes that the run's caller may hold all that the run's delegation covers. Does nothing for a run that no gateway started.
    pub fn note_caller_lineage(&mut self) -> Result<(), StoreError> {
        let spec = &self.run.spec;
        let Some((gateway_call, delegation)) =
            spec.gateway_call.as_ref().zip(spec.delegation.as_ref())
        else {
            return Ok(());
        };
        let mut lineage = Lineage::default();
        lineage.assume_all_of(&delegation.own.authority);
        let record = record::encode(&lineage)?;
        self.change.commit.rows.push(sql!(
            "INSERT INTO caller_lineages (tenant, person, client, digest, record) \
             VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING",
            &self.run.tenant,
            &spec.user.person,
            gateway_call.client.as_str(),
            Digest::of(&record),
            record,
        ));
        Ok(())
    }

    /// Notes that the run repeats `action` on purpose.
    pub fn note_repeat(&mut self, action: Digest) {
        let text = "INSERT INTO gateway_repeats (tenant, action, run) VALUES ($1, $2, $3) \
                    ON CONFLICT (tenant, action) DO UPDATE SET run = $3";
        self.change.commit.writes.push(sql!(text, &self.run.tenant, action.to_hex(), &self.run.id));
    }

    /// Makes the run the latest with its likeness. Conflicts unless that is still `before`.
    pub fn note_likeness(&mut self, likeness: Digest, before: Option<&RunId>) {
        let text = "INSERT INTO gateway_repeats (tenant, action, run) VALUES ($1, $2, $3) \
                    ON CONFLICT (tenant, action) DO UPDATE SET run = $3 WHERE gateway_repeats.run = $4";
        let before = before.map_or("", RunId::as_str);
        self.change
            .commit
            .writes
            .push(sql!(text, &self.run.tenant, likeness.to_hex(), &self.run.id, before).required());
    }

    /// Notes that the run's caller acts on these resources and services now.
    pub fn note_action(&mut self, scopes: &[String]) {
        let text = "INSERT INTO gateway_actions (tenant, scope, at, expires) VALUES ($1, $2, {now}, {now} + $3) \
                    ON CONFLICT (tenant, scope) DO UPDATE SET at = {now}, expires = {now} + $3";
        for scope in self.run.action_scopes(scopes) {
            self.change.commit.rows.push(sql!(text, &self.run.tenant, scope, LONGEST_WINDOW));
        }
    }
}

impl StoredRun {
    /// Whether this call at a gateway ended after a wait, and its caller has not been told since.
    pub fn has_an_uncollected_result(&self) -> bool {
        // Format 1 did not record who was told.
        let is_tracked = self.spec.gateway_call.as_ref().is_some_and(|it| !it.client.is_empty());
        is_tracked
            && self.state.status().has_ended()
            && self.state.claim > 1
            && self.state.received.is_none()
    }

    fn action_scopes(&self, scopes: &[String]) -> Vec<String> {
        let Some(gateway_call) = self.spec.caller() else { return Vec::new() };
        let person = self.spec.user.person.as_str();
        scopes
            .iter()
            .map(|scope| self.keyring.keyed_hash(&["acted", person, &gateway_call.client, scope]))
            .collect()
    }
}
