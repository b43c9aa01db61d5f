//! Between the broker and a runtime.

pub mod call;
pub mod claim;
pub mod credential;
pub mod gateway;
pub mod handshake;
pub mod head;
pub mod http;
pub mod journal;
pub mod limits;
pub mod process;
pub mod reply;
pub mod scrub;
pub mod sql;
pub mod trace;
