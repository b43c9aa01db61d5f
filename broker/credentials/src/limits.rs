//! A concurrency limit for each provider's server, so that a slow one delays only its own calls.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use surety_base::TenantId;
use surety_base::sync::IgnorePoison;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};

use crate::error::{Result, unavailable};

const WIDTH: usize = 8;
/// A waiting call holds one of a runtime's workers, so none waits behind a provider that has been silent this long.
const SILENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct ConcurrencyLimits(Mutex<HashMap<(TenantId, String), Arc<Limiter>>>);

struct Limiter {
    places: Arc<Semaphore>,
    /// When the provider last gave a credential, or was last left alone.
    progress: Mutex<Instant>,
}

pub(crate) struct LimiterPermit {
    limiter: Arc<Limiter>,
    _permit: OwnedSemaphorePermit,
}

impl ConcurrencyLimits {
    pub(crate) async fn enter(&self, tenant: &TenantId, server: String) -> Result<LimiterPermit> {
        self.enter_one_of(WIDTH, tenant, server).await
    }

    /// For a server whose endpoints each have their own limit. This one is twice that, so one stalled endpoint cannot use
    /// it up.
    pub(crate) async fn enter_shared(
        &self,
        tenant: &TenantId,
        server: &str,
    ) -> Result<LimiterPermit> {
        self.enter_one_of(2 * WIDTH, tenant, format!("all of {server}")).await
    }

    async fn enter_one_of(
        &self,
        width: usize,
        tenant: &TenantId,
        server: String,
    ) -> Result<LimiterPermit> {
        let new = || {
            Arc::new(Limiter {
                places: Arc::new(Semaphore::new(width)),
                progress: Mutex::new(Instant::now()),
            })
        };
        let limiter = lock(&self.0).entry((tenant.clone(), server)).or_insert_with(new).clone();
        if limiter.places.available_permits() == width {
            *lock(&limiter.progress) = Instant::now();
        }
        let mut turn = std::pin::pin!(limiter.places.clone().acquire_owned());
        loop {
            let seen = *lock(&limiter.progress);
            match timeout_at(seen + SILENCE, &mut turn).await {
                Ok(Ok(permit)) => return Ok(LimiterPermit { limiter, _permit: permit }),
                Err(_) if *lock(&limiter.progress) > seen => {}
                _ => {
                    return Err(unavailable(format!(
                        "it has not answered the {width} requests before this one"
                    )));
                }
            }
        }
    }
}

impl LimiterPermit {
    pub(crate) fn note_progress(&self) {
        *lock(&self.limiter.progress) = Instant::now();
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.locked()
}
