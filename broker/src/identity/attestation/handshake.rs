//! What ties an attestation to one TLS connection.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use surety_attestation::Evidence;
use surety_attestation::tpm::{self, Activated, Activation};
use surety_base::binding::Binding;
use surety_base::sync::IgnorePoison;
use surety_base::{Bytes, Code, random};
use surety_protocol::runtime::handshake::{Challenge, EXPORTER_LABEL};

use crate::failure::{Result, refuse};

/// Long enough for a device that the host throttles.
const NONCE_LIFETIME: Duration = Duration::from_secs(120);

/// The nonce lives and dies with the connection, so brokers need share none.
pub(crate) struct Handshake {
    exporter: Vec<u8>,
    nonce: Mutex<Option<Nonce>>,
    activation: Mutex<Option<Activation>>,
}

struct Nonce {
    value: Bytes,
    given: Instant,
    used: bool,
}

impl Handshake {
    pub(crate) fn of(tls: &rustls::ServerConnection) -> std::result::Result<Self, rustls::Error> {
        let exporter = tls.export_keying_material(vec![0; 32], EXPORTER_LABEL, Some(&[]))?;
        Ok(Self { exporter, nonce: Mutex::default(), activation: Mutex::default() })
    }

    /// A new nonce, which replaces the last.
    pub(crate) fn challenge(&self) -> Challenge {
        let value = Bytes(random::bytes::<32>().into());
        let nonce = Nonce { value: value.clone(), given: Instant::now(), used: false };
        *self.nonce.locked() = Some(nonce);
        Challenge { nonce: value }
    }

    /// A credential that only a TPM with both of the evidence's keys can open. It replaces the last.
    pub(crate) fn begin_activation(&self, evidence: &[u8]) -> Result<tpm::Challenge> {
        let (activation, challenge) = Activation::begin(&Evidence::from_cbor(evidence)?)?;
        *self.activation.locked() = Some(activation);
        Ok(challenge)
    }

    /// One answer uses up the challenge, right or wrong.
    pub(super) fn finish_activation(&self, answer: Option<&Bytes>) -> Result<Option<Activated>> {
        let activation = self.activation.locked().take();
        Ok(activation
            .zip(answer)
            .map(|(activation, answer)| activation.finish(answer))
            .transpose()?)
    }

    /// Uses up the nonce, whatever then comes of the evidence.
    pub(super) fn redeem(&self, binding: &Binding) -> Result<()> {
        if *binding.exporter != *self.exporter {
            let fix = "connect to the broker directly, with nothing that ends TLS in between";
            return refuse(
                Code::WrongConnection,
                format!("the evidence is for another TLS connection: {fix}"),
            );
        }
        let mut nonce = self.nonce.locked();
        let Some(nonce) = nonce.as_mut().filter(|nonce| nonce.value == binding.nonce) else {
            return refuse(
                Code::UnknownNonce,
                "this is not the nonce last given on this connection",
            );
        };
        if std::mem::replace(&mut nonce.used, true) {
            return refuse(Code::NonceReused, "this nonce has been used: ask for another");
        }
        if nonce.given.elapsed() > NONCE_LIFETIME {
            return refuse(
                Code::NonceExpired,
                "this nonce is over two minutes old: ask for another",
            );
        }
        Ok(())
    }
}
