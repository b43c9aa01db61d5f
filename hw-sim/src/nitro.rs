//! The Nitro hypervisor, which signs the documents of a NitroTPM or an enclave.

use coset::cbor::Value;
use coset::{CborSerializable, CoseSign1Builder, HeaderBuilder, iana};
use surety_attestation::Timestamp;

use crate::Fault;
use crate::certificate::{Authority, Draft, SERIAL, lifetime};
use crate::error::Failure;
use crate::keys::Keys;
use crate::signer::Signer;
use crate::tpm::Boot;

/// A signer's certificate starts just before its document, and lasts three hours.
const SIGNER_SECONDS: u64 = 3 * 3600;
const INDEFINITE_MAP: u8 = 0xBF;
const BREAK: u8 = 0xFF;

pub(crate) struct Nitro {
    pub(crate) root: Vec<u8>,
    pub(crate) instance: String,
    pub(crate) is_enclave: bool,
    pcrs: Vec<Vec<u8>>,
    authority: Authority,
    key: Signer,
    fault: Option<Fault>,
}

impl Nitro {
    pub(crate) fn new(
        keys: &Keys,
        measurement: &[u8],
        fault: Option<Fault>,
        is_enclave: bool,
    ) -> Result<Self, Failure> {
        let root = Authority::new(keys, Signer::p384, "aws.nitro-enclaves", None)?;
        let mut pcrs = pcrs_after(
            if fault == Some(Fault::WrongPcr) { b"another program" } else { measurement },
            is_enclave,
        );
        if fault == Some(Fault::Debug) {
            pcrs.iter_mut().take(3).for_each(|value| value.fill(0));
        }
        Ok(Self {
            authority: Authority::new(keys, Signer::p384, "zonal.aws.nitro-enclaves", Some(&root))?,
            root: root.certificate,
            instance: format!("i-0{}", hex::encode(keys.bytes::<8>("instance"))),
            is_enclave,
            pcrs,
            key: Signer::p384(keys, "Nitro module")?,
            fault,
        })
    }

    pub(crate) fn document(&self, nonce: &[u8]) -> Result<Vec<u8>, Failure> {
        let now = Timestamp::now();
        let (module, pcrs_name) =
            if self.is_enclave { ("enc", "pcrs") } else { ("tpm", "nitrotpm_pcrs") };
        let module_id = format!("{}-{module}{:016}", self.instance, 0);
        let start = now.unix_seconds().unsigned_abs().saturating_sub(3);
        let certificate = self.authority.issue(Draft {
            serial: SERIAL,
            subject: &module_id,
            key: &self.key.public_key()?,
            extensions: Vec::new(),
            lifetime: match self.fault {
                Some(Fault::ExpiredChain) => lifetime(self.fault),
                _ => start..start + SIGNER_SECONDS,
            },
        })?;
        let pcrs =
            (0..).zip(&self.pcrs).map(|(index, value)| (Value::from(index), value.clone().into()));
        let bundle = [&self.root, &self.authority.certificate].map(|der| der.clone().into());
        let members: [(&str, Value); 9] = [
            ("module_id", module_id.into()),
            ("digest", "SHA384".into()),
            ("timestamp", now.unix_millis().into()),
            (pcrs_name, Value::Map(pcrs.collect())),
            ("certificate", certificate.into()),
            ("cabundle", Value::Array(bundle.into())),
            ("public_key", Value::Null),
            ("user_data", Value::Null),
            ("nonce", nonce.into()),
        ];
        let mut payload = vec![INDEFINITE_MAP];
        for (name, value) in members {
            coset::cbor::into_writer(name, &mut payload)?;
            coset::cbor::into_writer(&value, &mut payload)?;
        }
        payload.push(BREAK);
        let message = CoseSign1Builder::new()
            .protected(HeaderBuilder::new().algorithm(iana::Algorithm::ES384).build())
            .payload(payload)
            .try_create_signature(&[], |signed| self.key.sign(signed))?;
        Ok(message.build().to_vec()?)
    }
}

pub(crate) fn pcrs_after(program: &[u8], is_enclave: bool) -> Vec<Vec<u8>> {
    let mut pcrs = Boot::of(program).in_sha384().pcrs();
    if is_enclave {
        // An enclave's first PCR measures its image.
        pcrs.swap(0, 4);
    } else {
        pcrs.extend(
            (16..24).map(|index| vec![if (17..=22).contains(&index) { 0xFF } else { 0 }; 48]),
        );
    }
    pcrs
}
