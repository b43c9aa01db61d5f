//! A key that an admin has stored.

use surety_protocol::Carried;
use surety_protocol::credential::Credential;
use surety_protocol::provider::ApiKey;

use super::{Obtained, Provider, Request};
use crate::error::Result;

impl Provider for ApiKey {
    const IS_OUTSIDE: bool = false;

    async fn obtain(&self, request: &mut Request<'_>) -> Result<Obtained> {
        Ok(Obtained {
            credential: Credential::Placed(self.send.clone(), Carried(request.shared_secret()?)),
            lasts_until: None,
        })
    }
}
