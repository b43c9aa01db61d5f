//! AMD SEV-SNP reports and the certificates behind them.

pub(crate) mod chain;
mod product;
mod report;
mod tcb;
mod vcek;

pub use product::Product;
pub use report::Report;
pub use tcb::Tcb;
