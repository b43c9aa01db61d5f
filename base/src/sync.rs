//! Locking a mutex whose holder may have panicked.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// For a mutex whose value is valid between any two statements.
pub trait IgnorePoison<T> {
    /// Locks it even after a panic in another thread, so that one failed request does not fail all later ones.
    fn locked(&self) -> MutexGuard<'_, T>;
}

impl<T> IgnorePoison<T> for Mutex<T> {
    fn locked(&self) -> MutexGuard<'_, T> {
        self.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
