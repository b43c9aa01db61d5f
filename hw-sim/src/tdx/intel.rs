//! The simulated Intel: a platform's certificate, and the collateral that says what it is worth.

use std::time::Duration;

use serde_json::{Value, json};
use surety_attestation::Timestamp;
use x509_cert::der::asn1::{ObjectIdentifier, OctetStringRef};
use x509_cert::der::{Any, Encode, Tag};

use crate::Fault;
use crate::certificate::{Authority, Draft, SERIAL, extension, lifetime};
use crate::error::Failure;
use crate::keys::Keys;
use crate::signer::Signer;

const SGX_EXTENSION: &str = "1.2.840.113741.1.13.1";
pub(crate) const FMSPC: &str = "00806F050000";
/// The eighth is over 127, so it takes two bytes in DER.
const CPU_SVN: [u8; 16] = [7, 7, 2, 2, 3, 1, 0, 130, 0, 0, 0, 0, 0, 0, 0, 0];
const OLD_CPU_SVN: [u8; 16] = [6, 6, 2, 2, 3, 1, 0, 130, 0, 0, 0, 0, 0, 0, 0, 0];
const PCE_SVN: u16 = 11;
/// The module's own level, its version, and the microcode's level.
pub(super) const TEE_TCB_SVN: [u8; 16] = [4, 1, 7, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
pub(super) const ENCLAVE_SIGNER: [u8; 32] = [0x51; 32];
pub(super) const ENCLAVE_SVN: u16 = 4;
const DOCUMENT_LIFETIME: Duration = Duration::from_secs(30 * 86_400);

pub(crate) struct Intel {
    pub(crate) root: Vec<u8>,
    pub(crate) ppid: [u8; 16],
    /// The platform's certificate first, and the root last.
    pub(super) pck_chain: [Vec<u8>; 3],
    /// The certificate of the key that signs collateral.
    pub(crate) signer: Vec<u8>,
    pub(crate) root_list: Vec<u8>,
    pub(crate) pck_list: Vec<u8>,
    key: Signer,
}

impl Intel {
    pub(super) fn new(
        keys: &Keys,
        platform_key: &Signer,
        fault: Option<Fault>,
    ) -> Result<Self, Failure> {
        let root = Authority::new(keys, Signer::p256, "Intel SGX Root CA", None)?;
        let authority =
            Authority::new(keys, Signer::p256, "Intel SGX PCK Platform CA", Some(&root))?;
        let (ppid, key) = (keys.bytes("PPID"), Signer::p256(keys, "TCB signing")?);
        let cpu_svn = if fault == Some(Fault::OldTcb) { OLD_CPU_SVN } else { CPU_SVN };
        let pck = authority.issue(Draft {
            serial: SERIAL,
            subject: "Intel SGX PCK Certificate",
            key: &platform_key.public_key()?,
            extensions: vec![extension(
                SGX_EXTENSION.parse()?,
                false,
                sgx_extension(&ppid, cpu_svn)?,
            )?],
            lifetime: lifetime(fault),
        })?;
        let signer = root.issue(Draft {
            serial: SERIAL + 1,
            subject: "Intel SGX TCB Signing",
            key: &key.public_key()?,
            extensions: Vec::new(),
            lifetime: lifetime(None),
        })?;
        Ok(Self {
            ppid,
            signer,
            root_list: root.revocation_list(false)?,
            pck_list: authority.revocation_list(fault == Some(Fault::RevokedChain))?,
            pck_chain: [pck, authority.certificate, root.certificate.clone()],
            root: root.certificate,
            key,
        })
    }

    /// The first two TDX components are above the platform's, since its module has levels of its own.
    pub(crate) fn tcb_info(&self) -> Result<Vec<u8>, Failure> {
        let components = |levels: [u8; 16]| levels.map(|svn| json!({"svn": svn}));
        let [_, _, rest @ ..] = TEE_TCB_SVN;
        let of_tdx: Vec<_> =
            [5, 0].into_iter().chain(rest).map(|svn| json!({"svn": svn})).collect();
        let platform = |cpu_svn| json!({"sgxtcbcomponents": components(cpu_svn), "pcesvn": PCE_SVN, "tdxtcbcomponents": of_tdx});
        let module = json!({"mrsigner": "00".repeat(48), "attributes": "00".repeat(8), "attributesMask": "FF".repeat(8)});
        let own_levels = json!({"id": "TDX_01", "tcbLevels": levels(json!({"isvsvn": 4}), json!({"isvsvn": 2}))});
        let members = json!({
            "fmspc": FMSPC,
            "pceId": "0000",
            "tcbType": 0,
            "tdxModule": module,
            "tdxModuleIdentities": [joined(own_levels, module.clone())],
            "tcbLevels": levels(platform(CPU_SVN), platform(OLD_CPU_SVN)),
        });
        self.sign("tcbInfo", &joined(header("TDX", 3), members))
    }

    pub(crate) fn qe_identity(&self) -> Result<Vec<u8>, Failure> {
        let members = json!({
            "miscselect": "00000000",
            "miscselectMask": "FFFFFFFF",
            "attributes": format!("{:0<32}", "11"),
            "attributesMask": format!("{:0<32}", "FBFFFFFFFFFFFFFF"),
            "mrsigner": hex::encode_upper(ENCLAVE_SIGNER),
            "isvprodid": 2,
            "tcbLevels": levels(json!({"isvsvn": ENCLAVE_SVN}), json!({"isvsvn": 1})),
        });
        self.sign("enclaveIdentity", &joined(header("TD_QE", 2), members))
    }

    pub(crate) fn sign(&self, member: &str, body: &Value) -> Result<Vec<u8>, Failure> {
        let signature = hex::encode(self.key.sign(body.to_string().as_bytes())?);
        Ok(json!({member: body, "signature": signature}).to_string().into_bytes())
    }
}

fn header(id: &str, version: u8) -> Value {
    let now = Timestamp::from_unix_seconds(Timestamp::now().unix_seconds());
    json!({"id": id, "version": version, "issueDate": now, "nextUpdate": now + DOCUMENT_LIFETIME, "tcbEvaluationDataNumber": 17})
}

fn levels(current: Value, old: Value) -> Value {
    json!([
        {"tcb": current, "tcbDate": "2024-03-13T00:00:00Z", "tcbStatus": "UpToDate"},
        {"tcb": old, "tcbDate": "2023-08-09T00:00:00Z", "tcbStatus": "OutOfDate", "advisoryIDs": ["SIMULATED-SA-00001"]},
    ])
}

fn joined(mut first: Value, second: Value) -> Value {
    if let (Value::Object(members), Value::Object(more)) = (&mut first, second) {
        members.extend(more);
    }
    first
}

fn sgx_extension(ppid: &[u8], cpu_svn: [u8; 16]) -> Result<Vec<u8>, Failure> {
    let sequence = |members: Vec<u8>| Any::new(Tag::Sequence, members)?.to_der();
    let pair = |arc: &str, value: Vec<u8>| {
        let id: ObjectIdentifier = format!("{SGX_EXTENSION}.{arc}").parse()?;
        Ok::<_, Failure>(sequence([id.to_der()?, value].concat())?)
    };
    let octets = |bytes: &[u8]| OctetStringRef::new(bytes)?.to_der();
    let mut tcb = Vec::new();
    for (number, level) in (1..).zip(cpu_svn) {
        tcb.extend(pair(&format!("2.{number}"), level.to_der()?)?);
    }
    tcb.extend([pair("2.17", PCE_SVN.to_der()?)?, pair("2.18", octets(&cpu_svn)?)?].concat());
    let members = [
        pair("1", octets(ppid)?)?,
        pair("2", sequence(tcb)?)?,
        pair("3", octets(&[0, 0])?)?,
        pair("4", octets(&hex::decode(FMSPC)?)?)?,
        pair("5", Any::new(Tag::Enumerated, [1])?.to_der()?)?,
    ];
    Ok(sequence(members.concat())?)
}
