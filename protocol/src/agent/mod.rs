//! Between an agent and the broker, by way of its runtime.

pub mod built_in;
pub mod chat;
pub mod fetch;
pub mod model;
pub mod model_text;
pub mod tool;
