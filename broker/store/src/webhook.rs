//! Alerts, and the queue of messages for webhooks.

use std::time::Duration;

use serde_json::Value;
use surety_base::{EntryId, Name, TenantId};
use surety_protocol::{Alert, AlertPage};

use crate::driver::sql;
use crate::{Change, Store, StoreError, record};

const ALERT_PAGE: u32 = 100;

/// One message on its way to one webhook.
#[derive(Debug)]
pub struct Delivery {
    pub tenant: TenantId,
    /// The ledger entry that it announces.
    pub entry: EntryId,
    pub attempts: u32,
    pub events: Value,
}

impl Change {
    pub fn add_alert(&mut self, alert: &Alert) -> Result<(), StoreError> {
        self.commit.writes.push(sql!(
            "INSERT INTO alerts (tenant, run, record) VALUES ($1, $2, $3)",
            &self.tenant,
            &alert.run,
            record::encode(alert)?
        ));
        Ok(())
    }

    pub fn queue_delivery(
        &mut self,
        webhook: &Name,
        entry: &EntryId,
        events: &Value,
    ) -> Result<(), StoreError> {
        let text = "INSERT INTO deliveries (tenant, id, webhook, due, attempts, record) \
             VALUES ($1, $2, $3, {now}, 0, $4)";
        self.commit.writes.push(sql!(
            text,
            &self.tenant,
            entry,
            webhook.as_str(),
            record::encode(events)?
        ));
        Ok(())
    }
}

impl Store {
    pub async fn alerts(
        &self,
        tenant: &TenantId,
        before: Option<i64>,
    ) -> Result<AlertPage, StoreError> {
        let text = "SELECT arrival, record FROM alerts WHERE tenant = $1 AND arrival < $2 ORDER BY arrival DESC LIMIT $3";
        let mut page = AlertPage::default();
        for mut row in
            self.driver.rows(sql!(text, tenant, before.unwrap_or(i64::MAX), ALERT_PAGE)).await?
        {
            page.next =
                Some(row.integer()?).filter(|_| page.alerts.len() + 1 == ALERT_PAGE as usize);
            page.alerts.push(record::decode(&row.bytes()?)?);
        }
        Ok(page)
    }

    pub async fn due_deliveries(&self, webhook: &Name) -> Result<Vec<Delivery>, StoreError> {
        let text = "SELECT tenant, id, attempts, record FROM deliveries WHERE webhook = $1 AND due <= (SELECT {now}) ORDER BY due LIMIT 16";
        let mut rows = self.driver.rows(sql!(text, webhook.as_str())).await?;
        let read = rows.iter_mut().map(|row| {
            let (tenant, entry, attempts) =
                (row.text()?, row.text()?, row.integer()?.try_into().unwrap_or(u32::MAX));
            Ok(Delivery { tenant, entry, attempts, events: record::decode(&row.bytes()?)? })
        });
        read.collect()
    }

    /// Counts an attempt, and puts the next one off by `pause`. Conflicts if another broker has just done so.
    pub async fn postpone_delivery(
        &self,
        webhook: &Name,
        delivery: &mut Delivery,
        pause: Duration,
    ) -> Result<(), StoreError> {
        let update = sql!(
            "UPDATE deliveries SET attempts = attempts + 1, due = {now} + $5 WHERE tenant = $1 AND id = $2 AND webhook = $3 AND attempts = $4",
            &delivery.tenant,
            &delivery.entry,
            webhook.as_str(),
            delivery.attempts,
            pause,
        );
        delivery.attempts += 1;
        self.driver.commit(vec![update.required()]).await
    }

    pub async fn end_delivery(
        &self,
        webhook: &Name,
        delivery: &Delivery,
    ) -> Result<(), StoreError> {
        let text = "DELETE FROM deliveries WHERE tenant = $1 AND id = $2 AND webhook = $3";
        self.driver
            .commit(vec![sql!(text, &delivery.tenant, &delivery.entry, webhook.as_str())])
            .await
    }
}
