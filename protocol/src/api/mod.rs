//! Between the broker and its users.

pub mod admin;
pub mod audit;
pub mod bundle;
pub mod definition;
pub(crate) mod events;
pub mod item;
pub(crate) mod lease;
pub(crate) mod narrowing;
pub mod registry;
pub mod review;
pub(crate) mod revocation;
pub(crate) mod run;
pub(crate) mod search;
pub mod secrets;
pub mod standing;
pub(crate) mod transcript;
pub(crate) mod wait;
