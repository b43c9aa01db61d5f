//! Changes that wait for a second person.

use serde::{Deserialize, Serialize};
use surety_base::{Digest, PersonId, RevocationId, TenantId, Timestamp};

use crate::driver::sql;
use crate::{Change, Store, StoreError, record};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredProposal {
    pub id: Digest,
    pub by: PersonId,
    pub at: Timestamp,
    pub expires: Timestamp,
    pub widens: Vec<String>,
    /// The revocation that it would lift. Without one, its content is an installation.
    pub lifts: Option<RevocationId>,
}

impl Store {
    /// Those that have not expired, the oldest first.
    pub async fn proposals(&self, tenant: &TenantId) -> Result<Vec<StoredProposal>, StoreError> {
        let text =
            "SELECT record FROM proposals WHERE tenant = $1 AND expires > {now} ORDER BY expires";
        self.driver.records(sql!(text, tenant)).await
    }

    pub async fn proposal(
        &self,
        tenant: &TenantId,
        id: Digest,
    ) -> Result<Option<StoredProposal>, StoreError> {
        let text = "SELECT record FROM proposals WHERE tenant = $1 AND id = $2 AND expires > {now}";
        self.driver.record(sql!(text, tenant, id)).await
    }

    pub async fn proposed_content(
        &self,
        tenant: &TenantId,
        id: Digest,
    ) -> Result<Option<Vec<u8>>, StoreError> {
        let text = "SELECT content FROM proposals WHERE tenant = $1 AND id = $2";
        self.driver.row(sql!(text, tenant, id)).await?.map(|mut row| row.bytes()).transpose()
    }
}

impl Change {
    pub fn propose(
        &mut self,
        proposal: &StoredProposal,
        content: Vec<u8>,
    ) -> Result<(), StoreError> {
        let text = "INSERT INTO proposals (tenant, id, expires, record, content) VALUES ($1, $2, $3, $4, $5) \
                    ON CONFLICT (tenant, id) DO UPDATE SET expires = $3, record = $4, content = $5";
        let record = record::encode(proposal)?;
        self.commit.writes.push(sql!(
            text,
            &self.tenant,
            proposal.id,
            proposal.expires,
            record,
            content
        ));
        Ok(())
    }

    /// The commit conflicts if somebody else has decided it, or proposed it anew.
    pub fn close_proposal(&mut self, proposal: &StoredProposal) {
        let text = "DELETE FROM proposals WHERE tenant = $1 AND id = $2 AND expires = $3";
        self.commit.writes.push(sql!(text, &self.tenant, proposal.id, proposal.expires).required());
    }
}
