//! The text of model calls that are in flight. It is deleted when the journal has the whole reply.

use surety_protocol::runtime::claim::LiveText;

use crate::driver::sql;
use crate::{RunChange, Store, StoreError, StoredRun};

impl Store {
    /// Does nothing once the claim is lost.
    pub async fn add_live_text(&self, run: &StoredRun, piece: &LiveText) -> Result<(), StoreError> {
        let sealed = run.key.seal(
            &["text", &piece.step.to_string(), &piece.offset.to_string()],
            piece.text.as_bytes(),
        )?;
        let text = "INSERT INTO live_text (tenant, run, step, start, sealed_text) SELECT tenant, run, $3, $4, $5 FROM runs \
                    WHERE tenant = $1 AND run = $2 AND claim = $6 AND status = 'running' ON CONFLICT DO NOTHING";
        self.driver
            .commit(vec![sql!(
                text,
                &run.tenant,
                &run.id,
                piece.step,
                piece.offset,
                sealed,
                piece.claim.number
            )])
            .await
    }

    /// The step's text from the byte `offset`, up to any gap.
    pub async fn live_text(
        &self,
        run: &StoredRun,
        step: u32,
        offset: u32,
    ) -> Result<String, StoreError> {
        let select = "SELECT start, sealed_text FROM live_text WHERE tenant = $1 AND run = $2 AND step = $3 AND start >= $4 ORDER BY start";
        let mut text = Vec::new();
        for mut row in self.driver.rows(sql!(select, &run.tenant, &run.id, step, offset)).await? {
            let start = row.count()?;
            if start != u64::from(offset) + text.len() as u64 {
                break;
            }
            text.extend_from_slice(
                &run.key.open(&["text", &step.to_string(), &start.to_string()], &row.bytes()?)?,
            );
        }
        String::from_utf8(text).map_err(|_| StoreError::Corrupt("a model's text"))
    }
}

impl RunChange {
    pub(crate) fn delete_live_text(&mut self, steps: std::ops::RangeInclusive<u32>) {
        if self.run.spec.mode.streams {
            let text =
                "DELETE FROM live_text WHERE tenant = $1 AND run = $2 AND step BETWEEN $3 AND $4";
            self.change.commit.writes.push(sql!(
                text,
                &self.run.tenant,
                &self.run.id,
                *steps.start(),
                *steps.end()
            ));
        }
    }
}
