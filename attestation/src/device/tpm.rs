//! A TPM, through tss-esapi.
//!
//! Each operation has its own context, and dropping that flushes every handle on
//! every path. The TSS itself sends a command again after `TPM_RC_RETRY`.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Mutex, OnceLock};

use surety_base::sync::IgnorePoison;
use surety_base::{Code, Platform, Refusal};
use tss_esapi::abstraction::{AsymmetricAlgorithmSelection as Algorithm, ek, nv};
use tss_esapi::attributes::ObjectAttributesBuilder;
use tss_esapi::constants::{CapabilityType, SessionType};
use tss_esapi::handles::{AuthHandle, KeyHandle, NvIndexTpmHandle, TpmHandle};
use tss_esapi::interface_types::algorithm::{HashingAlgorithm, PublicAlgorithm};
use tss_esapi::interface_types::ecc::EccCurve;
use tss_esapi::interface_types::key_bits::RsaKeyBits;
use tss_esapi::interface_types::resource_handles::{Hierarchy, NvAuth};
use tss_esapi::interface_types::session_handles::AuthSession;
use tss_esapi::structures::{
    CapabilityData, EccScheme, HashScheme, PcrSelectionList, PcrSlot, Public, PublicBuilder,
    PublicEccParametersBuilder, SignatureScheme, SymmetricDefinition,
};
use tss_esapi::traits::{Marshall, UnMarshall};
use tss_esapi::{Context, TctiNameConf};

use super::{Failure, TPM_DEVICE, cloud};
use crate::azure::HclReport;
use crate::tpm::{Attest, Challenge, Hash, public_key_der};
use crate::x509::certificates_in;
use crate::{AttesterError, Evidence, TdxEvidence, TpmEvidence};

const AZURE_REPORT: u32 = 0x0140_0001;
const AZURE_KEY: u32 = 0x8100_0003;
/// Google's certified keys: where each one's certificate and template are.
const GOOGLE_KEYS: [(u32, u32); 2] = [(0x01C1_0002, 0x01C1_0003), (0x01C1_0000, 0x01C1_0001)];
const ENDORSEMENT_KEYS: [(u32, Algorithm); 4] = [
    (0x01C0_0002, Algorithm::Rsa(RsaKeyBits::Rsa2048)),
    (0x01C0_000A, Algorithm::Ecc(EccCurve::NistP256)),
    (0x01C0_0016, Algorithm::Ecc(EccCurve::NistP384)),
    (0x01C0_001C, Algorithm::Rsa(RsaKeyBits::Rsa3072)),
];
/// Where provisioning keeps the RSA EK, which can take a chip many seconds to make again.
const PERSISTENT_EK: u32 = 0x8101_0001;
/// Where Intel keeps the EK's intermediates.
const EK_CHAIN: std::ops::RangeInclusive<u32> = 0x01C0_0100..=0x01C0_01FF;
const EVENT_LOG: &str = "/sys/kernel/security/tpm0/binary_bios_measurements";
const MAX_EVENT_LOG_BYTES: usize = 768 << 10;
const QUOTE_ATTEMPTS: usize = 5;

pub(super) struct Tpm {
    tcti: TctiNameConf,
    name: String,
    key: AttestationKey,
    pcrs: PcrSelectionList,
    certificates: Vec<u8>,
    /// A TPM with no resource manager has room for one caller's objects.
    turn: Mutex<()>,
}

enum AttestationKey {
    /// Named by the HCL report.
    Azure(Platform),
    /// Made from a template in NV memory, and certified.
    Certified { template: Box<Public>, intermediates: OnceLock<Vec<u8>> },
    /// Our own, tied to the EK by activation.
    Endorsed { endorsement: Box<Endorsement> },
}

struct Endorsement {
    template: Public,
    persistent: bool,
    public: Vec<u8>,
}

impl Tpm {
    pub(super) fn open(tcti: Option<&str>, platform: Option<Platform>) -> Result<Self, Refusal> {
        let name = tcti.map_or(format!("device:{TPM_DEVICE}"), str::to_owned);
        let tcti = name.parse().map_err(|_| {
            Refusal::new(Code::InvalidRequest, format!("{name:?} is not a TCTI: use `device:PATH`, `swtpm:host=H,port=N`, `mssim:…` or `tabrmd:…`"))
        })?;
        let unavailable = |why: Failure| {
            Refusal::new(Code::Unavailable, format!("the TPM at {name} cannot be used: {why}"))
        };
        if let Some(path) = name.strip_prefix("device:") {
            // The TSS would say only that it failed.
            let opened = std::fs::OpenOptions::new().read(true).write(true).open(path);
            opened.map_err(|error| {
                unavailable(
                    format!("{error}; it needs a TPM 2.0, and root or the group `tss`").into(),
                )
            })?;
        }
        Self::inspect(tcti, name.clone(), platform).map_err(unavailable)
    }

    fn inspect(
        tcti: TctiNameConf,
        name: String,
        platform: Option<Platform>,
    ) -> Result<Self, Failure> {
        let mut context = Context::new(tcti.clone())?;
        let (indices, persistent) =
            (handles(&mut context, 0x0100_0000)?, handles(&mut context, 0x8100_0000)?);
        let google = GOOGLE_KEYS.into_iter().find(|(certificate, template)| {
            indices.contains(certificate) && indices.contains(template)
        });
        let (key, certificates) = if platform.is_some_and(Platform::is_azure)
            || (platform.is_none() && indices.contains(&AZURE_REPORT))
        {
            if !indices.contains(&AZURE_REPORT) {
                return Err(
                    "it holds no HCL report, so it is not an Azure confidential VM's".into()
                );
            }
            let found = match HclReport::parse(&read_nv(&mut context, AZURE_REPORT)?)?.snp_report {
                Some(_) => Platform::Azure,
                None => Platform::AzureTdx,
            };
            if platform.is_some_and(|it| it != found) {
                return Err(
                    format!("its HCL report is for the platform `{found}`: name that").into()
                );
            }
            (AttestationKey::Azure(found), Vec::new())
        } else if let Some((certificate, template)) = google {
            let template = Public::unmarshall(&read_nv(&mut context, template)?)?;
            (
                AttestationKey::Certified {
                    template: template.into(),
                    intermediates: OnceLock::new(),
                },
                certificates_in(&read_nv(&mut context, certificate)?),
            )
        } else {
            let (endorsement, certificates) =
                Endorsement::find(&mut context, &indices, persistent.contains(&PERSISTENT_EK))?;
            (AttestationKey::Endorsed { endorsement: endorsement.into() }, certificates)
        };
        let slots: Vec<_> =
            (0..16).map(|index| PcrSlot::try_from(1u32 << index)).collect::<Result<_, _>>()?;
        let pcrs =
            PcrSelectionList::builder().with_selection(best_bank(&mut context)?, &slots).build()?;
        Ok(Self { tcti, name, key, pcrs, certificates, turn: Mutex::default() })
    }

    pub(super) fn azure_platform(&self) -> Option<Platform> {
        match self.key {
            AttestationKey::Azure(platform) => Some(platform),
            _ => None,
        }
    }

    pub(super) fn quote_into(
        &self,
        evidence: &mut Evidence,
        nonce: &[u8],
        metadata_service: Option<&str>,
    ) -> Result<(), AttesterError> {
        let mut tpm = self.with_key(|context, key| self.quote(context, key, nonce))?;
        tpm.certificates = self.certificates.clone();
        let is_a_device = matches!(self.tcti, TctiNameConf::Device(_));
        if is_a_device {
            tpm.event_log =
                std::fs::read(EVENT_LOG).ok().filter(|log| log.len() <= MAX_EVENT_LOG_BYTES);
        }
        match &self.key {
            AttestationKey::Azure(_) => {
                // Each reading renews it, so it shows the host that the VM is on now.
                let report = self.with_key(|context, _| read_nv(context, AZURE_REPORT))?;
                let service = metadata_service.or(is_a_device.then_some(cloud::METADATA_SERVICE));
                add_hcl_report(evidence, report, service).map_err(AttesterError::new)?;
            }
            AttestationKey::Endorsed { endorsement } => {
                tpm.endorsement_key = Some(endorsement.public.clone())
            }
            AttestationKey::Certified { intermediates, .. } => {
                // Google has several, so a profile pins its root. After a failure they are asked for again.
                let known = intermediates.get().cloned();
                let found = known.unwrap_or_else(|| cloud::intermediates(&self.certificates));
                if !found.is_empty() {
                    tpm.certificates.extend(intermediates.get_or_init(|| found));
                }
            }
        }
        evidence.tpm = Some(tpm);
        Ok(())
    }

    pub(super) fn activate(&self, challenge: &Challenge) -> Result<Vec<u8>, AttesterError> {
        self.with_key(|context, key| {
            let AttestationKey::Endorsed { endorsement } = &self.key else {
                return Err("its key needs no activation".into());
            };
            let endorsement_key = endorsement.load(context)?;
            let session = match endorsement.template.object_attributes().user_with_auth() {
                true => AuthSession::Password,
                false => endorsement_policy(context)?,
            };
            let (credential, secret) =
                (challenge.credential.clone().try_into()?, challenge.secret.clone().try_into()?);
            let sessions = (Some(AuthSession::Password), Some(session), None);
            Ok(context
                .execute_with_sessions(sessions, |it| {
                    it.activate_credential(key, endorsement_key, credential, secret)
                })?
                .to_vec())
        })
    }

    fn with_key<T>(
        &self,
        work: impl FnOnce(&mut Context, KeyHandle) -> Result<T, Failure>,
    ) -> Result<T, AttesterError> {
        let _turn = self.turn.locked();
        let attempt = || {
            let mut context = Context::new(self.tcti.clone())?;
            let key = match &self.key {
                AttestationKey::Azure(_) => existing(&mut context, AZURE_KEY)?,
                AttestationKey::Certified { template, .. } => primary(&mut context, template)?,
                AttestationKey::Endorsed { .. } => primary(&mut context, &own_template()?)?,
            };
            work(&mut context, key)
        };
        attempt().map_err(AttesterError::new)
    }

    fn quote(
        &self,
        context: &mut Context,
        key: KeyHandle,
        nonce: &[u8],
    ) -> Result<TpmEvidence, Failure> {
        let public = context.read_public(key)?.0.marshall()?;
        for _ in 0..QUOTE_ATTEMPTS {
            let (attest, signature) =
                context.execute_with_session(Some(AuthSession::Password), |it| {
                    it.quote(
                        key,
                        nonce.to_vec().try_into()?,
                        SignatureScheme::Null,
                        self.pcrs.clone(),
                    )
                })?;
            let (quote, values) = (attest.marshall()?, self.read_pcrs(context)?);
            // A PCR can be extended between the quote and the reading.
            let digest = Attest::parse(&quote)?.pcr_digest;
            if Hash::ALL.iter().any(|hash| hash.of(&values) == digest) {
                let (signature, key, pcrs) = (signature.marshall()?, Some(public), Some(values));
                return Ok(TpmEvidence { quote, signature, key, pcrs, ..TpmEvidence::default() });
            }
        }
        Err("the PCRs keep changing".into())
    }

    /// One reading gives eight values at most.
    fn read_pcrs(&self, context: &mut Context) -> Result<Vec<u8>, Failure> {
        let (mut unread, mut values) = (self.pcrs.clone(), Vec::new());
        while !unread.is_empty() {
            let (_, read, digests) = context.pcr_read(unread.clone())?;
            if digests.is_empty() {
                return Err("the TPM gives no PCR values".into());
            }
            values.extend(digests.value().iter().flat_map(|digest| digest.to_vec()));
            unread.subtract(&read)?;
        }
        Ok(values)
    }
}

impl fmt::Display for Tpm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = match (&self.key, self.certificates.is_empty()) {
            (AttestationKey::Azure(_), _) => "Azure's attestation key",
            (AttestationKey::Certified { .. }, _) => "a certified attestation key",
            (_, false) => "an EK certificate",
            (_, true) => "no EK certificate, so enrol its endorsement key",
        };
        write!(f, "{}, with {key}", self.name)
    }
}

impl Endorsement {
    /// The first EK that has a certificate, or else the RSA one, which a profile can pin.
    fn find(
        context: &mut Context,
        indices: &BTreeSet<u32>,
        has_persistent: bool,
    ) -> Result<(Self, Vec<u8>), Failure> {
        let [rsa, ..] = ENDORSEMENT_KEYS;
        let (index, algorithm) =
            ENDORSEMENT_KEYS.into_iter().find(|(index, _)| indices.contains(index)).unwrap_or(rsa);
        let template = ek::create_ek_public_from_default_template_2(algorithm, None)?;
        let mut endorsement =
            Self { template, persistent: has_persistent && index == rsa.0, public: Vec::new() };
        let key = endorsement.load(context)?;
        endorsement.public = context.read_public(key)?.0.marshall()?;

        let mut certificates = Vec::new();
        if indices.contains(&index) {
            certificates = certificates_in(&read_nv(context, index)?);
            let chain = indices
                .range(EK_CHAIN)
                .map(|index| read_nv(context, *index))
                .collect::<Result<Vec<_>, _>>()?;
            // A certificate that is for another template would only make verification fail.
            if public_key_der(&certificates).ok() != Some(public_key_der(&endorsement.public)?) {
                return Ok((endorsement, Vec::new()));
            }
            certificates.extend(certificates_in(&chain.concat()));
        }
        Ok((endorsement, certificates))
    }

    fn load(&self, context: &mut Context) -> Result<KeyHandle, Failure> {
        if self.persistent {
            existing(context, PERSISTENT_EK)
        } else {
            primary(context, &self.template)
        }
    }
}

fn add_hcl_report(
    evidence: &mut Evidence,
    report: Vec<u8>,
    service: Option<&str>,
) -> Result<(), Failure> {
    let parsed = HclReport::parse(&report)?;
    if parsed.snp_report.is_some() {
        // Without them, the verifier asks AMD.
        evidence.certificates =
            service.and_then(|it| cloud::azure_certificates(it).ok()).unwrap_or_default();
    } else {
        let service = service.ok_or("only Azure's metadata service makes its TD quote: name that with `metadata_url` or `--metadata-url`")?;
        let quote = cloud::azure_td_quote(service, parsed.hardware_report)
            .map_err(|why| format!("Azure's metadata service gave no TD quote: {why}"))?;
        evidence.tdx = Some(TdxEvidence { quote, ..TdxEvidence::default() });
    }
    evidence.hcl_report = Some(report);
    Ok(())
}

/// A primary key, so that it is the same at every start. `noDA` keeps a power cut from counting towards a lockout.
fn own_template() -> tss_esapi::Result<Public> {
    let attributes = ObjectAttributesBuilder::new()
        .with_fixed_tpm(true)
        .with_fixed_parent(true)
        .with_sensitive_data_origin(true)
        .with_user_with_auth(true)
        .with_no_da(true)
        .with_restricted(true)
        .with_sign_encrypt(true);
    let scheme = EccScheme::EcDsa(HashScheme::new(HashingAlgorithm::Sha256));
    let parameters =
        PublicEccParametersBuilder::new_unrestricted_signing_key(scheme, EccCurve::NistP256)
            .with_restricted(true);
    PublicBuilder::new()
        .with_public_algorithm(PublicAlgorithm::Ecc)
        .with_name_hashing_algorithm(HashingAlgorithm::Sha256)
        .with_object_attributes(attributes.build()?)
        .with_ecc_parameters(parameters.build()?)
        .with_ecc_unique_identifier(Default::default())
        .build()
}

fn primary(context: &mut Context, template: &Public) -> Result<KeyHandle, Failure> {
    let create = |it: &mut Context| {
        it.create_primary(Hierarchy::Endorsement, template.clone(), None, None, None, None)
    };
    Ok(context.execute_with_session(Some(AuthSession::Password), create)?.key_handle)
}

fn existing(context: &mut Context, handle: u32) -> Result<KeyHandle, Failure> {
    Ok(context.tr_from_tpm_public(TpmHandle::try_from(handle)?)?.into())
}

/// What the low-range EK templates demand of whoever uses the key.
fn endorsement_policy(context: &mut Context) -> Result<AuthSession, Failure> {
    let session = context.start_auth_session(
        None,
        None,
        None,
        SessionType::Policy,
        SymmetricDefinition::Null,
        HashingAlgorithm::Sha256,
    )?;
    let session = session.ok_or("the TPM gave no session")?;
    context.execute_with_session(Some(AuthSession::Password), |it| {
        it.policy_secret(
            session.try_into()?,
            AuthHandle::Endorsement,
            Default::default(),
            Default::default(),
            Default::default(),
            None,
        )
    })?;
    Ok(session)
}

/// In chunks, as the TPM's buffer demands.
fn read_nv(context: &mut Context, index: u32) -> Result<Vec<u8>, Failure> {
    let index = NvIndexTpmHandle::new(index)?;
    let handle = context.tr_from_tpm_public(index.into())?;
    let attributes = context.nv_read_public(handle.into())?.0.attributes();
    // Azure's report has a random password. Other indices have none, and are read without the owner's, which may be set.
    let has_a_password = u32::from(index) == AZURE_REPORT;
    let authority = match attributes.auth_read() && !has_a_password {
        true => NvAuth::NvIndex(handle.into()),
        false => NvAuth::Owner,
    };
    Ok(context.execute_with_session(Some(AuthSession::Password), |it| {
        nv::read_full(it, authority, index)
    })?)
}

fn handles(context: &mut Context, first: u32) -> Result<BTreeSet<u32>, Failure> {
    let mut found = BTreeSet::new();
    loop {
        let next = found.last().map_or(first, |last| last + 1);
        let (CapabilityData::Handles(listed), more) =
            context.get_capability(CapabilityType::Handles, next, 64)?
        else {
            return Err("the TPM lists no handles".into());
        };
        found.extend(listed.iter().map(|handle| u32::from(*handle)));
        if !more || listed.is_empty() {
            return Ok(found);
        }
    }
}

fn best_bank(context: &mut Context) -> Result<HashingAlgorithm, Failure> {
    let (CapabilityData::AssignedPcr(banks), _) =
        context.get_capability(CapabilityType::AssignedPcr, 0, 1)?
    else {
        return Err("the TPM lists no PCR banks".into());
    };
    let is_active = |wanted: &HashingAlgorithm| {
        banks
            .get_selections()
            .iter()
            .any(|bank| bank.hashing_algorithm() == *wanted && !bank.is_empty())
    };
    let banks = [HashingAlgorithm::Sha256, HashingAlgorithm::Sha384, HashingAlgorithm::Sha512];
    Ok(banks
        .into_iter()
        .find(is_active)
        .ok_or("it has no SHA-2 bank of PCRs: enable one in the firmware's settings")?)
}
