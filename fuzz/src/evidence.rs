//! One harness for each parser of evidence.
//!
//! A harness puts its input in the place of one part of a simulated machine's good
//! evidence. Nothing may panic, and whatever is accepted must claim what the original does.

use std::sync::LazyLock;

use surety_attestation::snp::certificates_in_table;
use surety_attestation::tpm::{Activation, Pcrs, public_key_der, replay};
use surety_attestation::{
    Attester, Evidence, Expected, Platform, Profile, Roots, Status, TdxEvidence, Timestamp,
    TpmEvidence, Verdict, Verifier, der_items, to_pem,
};
use surety_hw_sim::Simulator;

const BINDING: &[u8] = b"a binding";

static BOTH: LazyLock<Machine> = LazyLock::new(|| Machine::new(Platform::SevSnpTpm));
static AZURE: LazyLock<Machine> = LazyLock::new(|| Machine::new(Platform::Azure));
static TDX: LazyLock<Machine> = LazyLock::new(|| Machine::new(Platform::Tdx));
static NITRO: LazyLock<Machine> = LazyLock::new(|| Machine::new(Platform::NitroTpm));

#[derive(Clone, Copy, Debug)]
pub enum Target {
    SnpReport,
    CertificateTable,
    Certificates,
    HclReport,
    Quote,
    AttestationKey,
    PcrFile,
    EventLog,
    Evidence,
    Profile,
    TdQuote,
    Collateral,
    Ccel,
    NitroDocument,
}

struct Machine {
    evidence: Evidence,
    profile: String,
    verifier: Verifier,
    /// Intel's collateral and Nitro's certificates are dated as they are made.
    made: Timestamp,
}

impl Machine {
    fn new(platform: Platform) -> Self {
        let simulator = Simulator::builder(platform).seed(1).start().unwrap();
        let profile = simulator.profile();
        let verifier = Verifier::new(Roots::built_in())
            .with_profile(Profile::parse("profile", &profile).unwrap());
        Self {
            evidence: simulator.attest(BINDING).unwrap(),
            profile,
            verifier,
            made: Timestamp::now(),
        }
    }

    fn tpm(&self) -> TpmEvidence {
        self.evidence.tpm.clone().unwrap()
    }

    /// Whether the changed evidence is accepted.
    fn accepts(&self, change: impl FnOnce(&mut Evidence)) -> bool {
        let judge =
            |evidence| self.verifier.judge(evidence, &Expected::binding(BINDING), self.made);
        let mut changed = self.evidence.clone();
        change(&mut changed);
        let _ = Activation::begin(&changed);
        let verdict = judge(&changed);
        let accepted = verdict.status == Status::Accepted;
        assert_eq!(verdict.reason.is_none(), accepted, "a refusal has a reason");
        if accepted {
            // The endorsement key is only stated, until an activation proves it. A corpus has documents from earlier times.
            let claims = |verdict: &Verdict| {
                format!(
                    "{:?}",
                    verdict
                        .claims
                        .iter()
                        .filter(|(name, _)| !matches!(*name, "endorsement_key" | "timestamp"))
                        .collect::<Vec<_>>()
                )
            };
            assert_eq!(claims(&verdict), claims(&judge(&self.evidence)));
        }
        accepted
    }

    fn accepts_tpm(&self, change: impl FnOnce(&mut TpmEvidence)) -> bool {
        self.accepts(|evidence| change(evidence.tpm.as_mut().unwrap()))
    }

    fn accepts_tdx(&self, change: impl FnOnce(&mut TdxEvidence)) -> bool {
        self.accepts(|evidence| change(evidence.tdx.as_mut().unwrap()))
    }
}

impl Target {
    pub const ALL: [(Self, &str); 14] = [
        (Self::SnpReport, "snp_report"),
        (Self::CertificateTable, "certificate_table"),
        (Self::Certificates, "certificates"),
        (Self::HclReport, "hcl_report"),
        (Self::Quote, "quote"),
        (Self::AttestationKey, "attestation_key"),
        (Self::PcrFile, "pcr_file"),
        (Self::EventLog, "event_log"),
        (Self::Evidence, "evidence"),
        (Self::Profile, "profile"),
        (Self::TdQuote, "td_quote"),
        (Self::Collateral, "collateral"),
        (Self::Ccel, "ccel"),
        (Self::NitroDocument, "nitro_document"),
    ];

    pub fn check(self, bytes: &[u8]) {
        self.accepts(bytes);
    }

    pub(crate) fn accepts(self, bytes: &[u8]) -> bool {
        let owned = bytes.to_vec();
        match self {
            Self::SnpReport => BOTH.accepts(|it| it.snp_report = Some(owned)),
            Self::CertificateTable => certificates_in_table(bytes)
                .is_ok_and(|found| BOTH.accepts(|it| it.certificates = found)),
            Self::Certificates => {
                BOTH.accepts(|it| it.revocation_lists = owned.clone())
                    | BOTH.accepts_tpm(|it| it.certificates = owned.clone())
                    | BOTH.accepts(|it| it.certificates = owned)
            }
            Self::HclReport => AZURE.accepts(|it| it.hcl_report = Some(owned)),
            Self::Quote => {
                BOTH.accepts_tpm(|it| it.signature = owned.clone())
                    | BOTH.accepts_tpm(|it| it.quote = owned)
            }
            Self::AttestationKey => {
                BOTH.accepts_tpm(|it| it.endorsement_key = Some(owned.clone()))
                    | BOTH.accepts_tpm(|it| it.key = Some(owned))
            }
            Self::PcrFile => {
                Pcrs::parse(bytes).is_ok() | BOTH.accepts_tpm(|it| it.pcrs = Some(owned))
            }
            Self::EventLog => {
                replay(bytes).is_ok() & BOTH.accepts_tpm(|it| it.event_log = Some(owned))
            }
            Self::Evidence => {
                Evidence::from_cbor(bytes).is_ok_and(|evidence| BOTH.accepts(|it| *it = evidence))
            }
            Self::Profile => Profile::parse("profile", &String::from_utf8_lossy(bytes)).is_ok(),
            Self::TdQuote => TDX.accepts_tdx(|it| it.quote = owned),
            Self::Collateral => {
                TDX.accepts_tdx(|it| it.tcb_info = Some(owned.clone()))
                    | TDX.accepts_tdx(|it| it.qe_identity = Some(owned))
            }
            Self::Ccel => TDX.accepts_tdx(|it| it.event_log = Some(owned)),
            Self::NitroDocument => NITRO.accepts(|it| it.nitro_document = Some(owned)),
        }
    }

    /// Inputs that it accepts.
    pub fn samples(self) -> Vec<Vec<u8>> {
        let (evidence, tpm) = (BOTH.evidence.clone(), BOTH.tpm());
        let tdx = || TDX.evidence.tdx.clone().unwrap();
        let certificates = der_items(&evidence.certificates).unwrap();
        match self {
            Self::SnpReport => vec![evidence.snp_report.unwrap()],
            Self::CertificateTable => vec![table_of(&certificates)],
            Self::Certificates => {
                let pem: String =
                    certificates.iter().map(|der| to_pem("CERTIFICATE", der)).collect();
                vec![
                    evidence.certificates,
                    pem.into_bytes(),
                    evidence.revocation_lists,
                    tpm.certificates,
                ]
            }
            Self::HclReport => vec![AZURE.evidence.hcl_report.clone().unwrap()],
            Self::Quote => vec![tpm.quote, tpm.signature],
            Self::AttestationKey => {
                let key = tpm.key.unwrap();
                vec![
                    to_pem("PUBLIC KEY", &public_key_der(&key).unwrap()).into_bytes(),
                    key,
                    tpm.endorsement_key.unwrap(),
                ]
            }
            Self::PcrFile => {
                let json = format!(r#"{{"sha256": {{"0": "{}"}}}}"#, "ab".repeat(32));
                // As `tpm2_quote` writes one SHA-256 value for PCR 0.
                let tools = [
                    &[1, 0, 0, 0, 0x0B, 0, 3, 1][..],
                    &[0; 124],
                    &[1, 0, 0, 0, 1, 0, 0, 0, 32, 0],
                    &[0; 526],
                ]
                .concat();
                vec![tpm.pcrs.unwrap(), json.into_bytes(), tools]
            }
            Self::EventLog => vec![tpm.event_log.unwrap()],
            Self::Evidence => vec![evidence.to_cbor().unwrap()],
            Self::Profile => [&BOTH, &TDX, &NITRO].map(|it| it.profile.clone().into_bytes()).into(),
            Self::TdQuote => vec![tdx().quote],
            Self::Collateral => vec![tdx().tcb_info.unwrap(), tdx().qe_identity.unwrap()],
            Self::Ccel => vec![tdx().event_log.unwrap()],
            Self::NitroDocument => vec![NITRO.evidence.nitro_document.clone().unwrap()],
        }
    }
}

fn table_of(certificates: &[Vec<u8>]) -> Vec<u8> {
    let (mut table, mut offset) = (Vec::new(), 24 * (certificates.len() + 1));
    for der in certificates {
        table.extend(
            [
                [0xA5; 16].as_slice(),
                &(offset as u32).to_le_bytes(),
                &(der.len() as u32).to_le_bytes(),
            ]
            .concat(),
        );
        offset += der.len();
    }
    [table, vec![0; 24], certificates.concat()].concat()
}
