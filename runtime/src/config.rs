use surety_base::{Digest, Secret, TenantId};
use surety_net::BrokerAddress;

#[derive(Clone, Debug)]
pub struct Config {
    pub broker: BrokerAddress,
    pub tenant: TenantId,
    pub enrolment_secret: Option<Secret>,
    /// How many runs compute at once.
    pub workers: usize,
    /// How many runs it holds at once, with those that wait for a call.
    pub runs: usize,
    /// The memory for runs that wait for a call and have given up their workers.
    pub waiting_bytes: usize,
    /// Whether it starts process agents. The program must then have the command `launcher`.
    pub processes: bool,
}

/// What a profile pins of a runtime's configuration: the certificates that can
/// speak for its broker, and so give it code and service addresses. The
/// broker's address and the tenant are left out, so that one image serves many
/// sites; neither can widen what the runtime is given.
pub fn configuration_digest(broker: &BrokerAddress) -> Digest {
    Digest::of_fields(&[b"surety runtime configuration v1", broker.roots_digest().as_bytes()])
}
