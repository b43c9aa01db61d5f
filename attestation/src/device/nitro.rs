//! NitroTPM's attestation documents. The request and its answer pass through an NV index, which a vendor's command names.
//!
//! The TSS cannot send that command, and neither can the kernel's resource manager, so this talks to the device itself.

use std::fmt;
use std::fs::OpenOptions;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Mutex;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_bytes::{ByteBuf, Bytes};
use surety_base::sync::IgnorePoison;
use surety_base::{Code, Refusal};

use super::Failure;
use crate::tpm::sized;

const DEVICE: &str = "device:/dev/tpm0";
const NV_UNDEFINE_SPACE: u32 = 0x122;
const NV_DEFINE_SPACE: u32 = 0x12A;
const NV_WRITE: u32 = 0x137;
const NV_READ: u32 = 0x14E;
const AWS_NSM_REQUEST: u32 = 0x2000_0001;
const RC_SIZE_OF_PUBLIC_AREA: u32 = 0x2D5;
const OWNER: u32 = 0x4000_0001;
/// In the owner's range. It is always the same, so that one which a crash has left is found again.
const INDEX: u32 = 0x0153_7572;
const INDEX_BYTES: u16 = 8192;
/// The least that a TPM must take in one command.
const CHUNK_BYTES: u16 = 512;
const AUTH_READ_AND_WRITE: u32 = 0x0004_0004;
const SHA256: u16 = 0x000B;
const PASSWORD_SESSION: u32 = 0x4000_0009;
const TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct NitroTpm {
    tcti: String,
    /// The device admits one user at a time.
    turn: Mutex<()>,
}

#[derive(Serialize)]
enum Request<'a> {
    Attestation {
        user_data: Option<&'a Bytes>,
        nonce: Option<&'a Bytes>,
        public_key: Option<&'a Bytes>,
    },
}

#[derive(Deserialize)]
enum Response {
    Attestation { document: ByteBuf },
    Error(String),
}

trait Transport: Read + Write {}
impl<T: Read + Write> Transport for T {}

struct Connection(Box<dyn Transport>);

#[derive(Debug, thiserror::Error)]
#[error("the TPM answered {result:#x} to the command {command:#x}")]
struct TpmError {
    command: u32,
    result: u32,
}

impl NitroTpm {
    pub(super) fn open(tcti: Option<&str>) -> Result<Self, Refusal> {
        let tpm = Self { tcti: tcti.unwrap_or(DEVICE).to_owned(), turn: Mutex::default() };
        match tpm.connect() {
            Ok(_) => Ok(tpm),
            Err(why) => Err(Refusal::new(
                Code::Unavailable,
                format!("the NitroTPM at {tpm} cannot be used: {why}"),
            )),
        }
    }

    pub(super) fn document(&self, nonce: &[u8]) -> Result<Vec<u8>, Failure> {
        let _turn = self.turn.locked();
        let (mut tpm, password) = (self.connect()?, surety_base::random::bytes::<32>());
        let undefine =
            |tpm: &mut Connection| tpm.send(NV_UNDEFINE_SPACE, &[OWNER, INDEX], &[], &[]);
        // It fails unless a crash has left the index behind.
        let _ = undefine(&mut tpm);
        let public = [
            INDEX.to_be_bytes().as_slice(),
            &SHA256.to_be_bytes(),
            &AUTH_READ_AND_WRITE.to_be_bytes(),
            &sized(&[]),
            &INDEX_BYTES.to_be_bytes(),
        ]
        .concat();
        let definition = [sized(&password), sized(&public)].concat();
        tpm.send(NV_DEFINE_SPACE, &[OWNER], &[], &definition).map_err(|why| match why.downcast_ref() {
            Some(TpmError { result: RC_SIZE_OF_PUBLIC_AREA, .. }) => {
                "this TPM has no NV index of 8 KiB, so it is no NitroTPM: use the platform `tpm`".into()
            }
            _ => why,
        })?;
        let document = tpm.exchange(&password, nonce);
        let removed = undefine(&mut tpm);
        document.and_then(|document| removed.map(|_| document))
    }

    fn connect(&self) -> Result<Connection, Failure> {
        if let Some(path) = self.tcti.strip_prefix("device:") {
            let file = OpenOptions::new().read(true).write(true).open(path);
            let fix = "it needs an instance with NitroTPM, root or the user `tss`, and no other program on the device";
            return Ok(Connection(Box::new(file.map_err(|why| format!("{why}; {fix}"))?)));
        }
        let address = self.tcti.strip_prefix("swtpm:host=").and_then(|it| it.split_once(",port="));
        let (host, port) = address.ok_or("use `device:PATH` or `swtpm:host=H,port=N`")?;
        let socket = TcpStream::connect((host, port.parse()?))?;
        socket.set_read_timeout(Some(TIMEOUT))?;
        Ok(Connection(Box::new(socket)))
    }
}

impl fmt::Display for NitroTpm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.tcti)
    }
}

impl Connection {
    fn exchange(&mut self, password: &[u8], nonce: &[u8]) -> Result<Vec<u8>, Failure> {
        let request = Request::Attestation {
            user_data: None,
            nonce: Some(Bytes::new(nonce)),
            public_key: None,
        };
        let at_the_start = [sized(&serde_cbor::to_vec(&request)?), vec![0; 2]].concat();
        self.send(NV_WRITE, &[INDEX, INDEX], password, &at_the_start)?;
        self.send(AWS_NSM_REQUEST, &[INDEX, INDEX], password, &[])?;
        let mut answer = Vec::new();
        for offset in (0..INDEX_BYTES).step_by(CHUNK_BYTES.into()) {
            let range = [CHUNK_BYTES, offset].map(u16::to_be_bytes).concat();
            let reply = self.send(NV_READ, &[INDEX, INDEX], password, &range)?;
            // The data follows the size of the parameters and its own.
            answer.extend(
                reply.get(6..6 + usize::from(CHUNK_BYTES)).ok_or("the TPM read too little")?,
            );
        }
        // Padding follows it.
        match Response::deserialize(&mut serde_cbor::Deserializer::from_slice(&answer))? {
            Response::Attestation { document } => Ok(document.into_vec()),
            Response::Error(code) => Err(format!("the Nitro module answered {code:?}").into()),
        }
    }

    /// `password` is the first handle's. Returns what follows the reply's header.
    fn send(
        &mut self,
        command: u32,
        handles: &[u32],
        password: &[u8],
        parameters: &[u8],
    ) -> Result<Vec<u8>, Failure> {
        // No nonce, and no attributes.
        let session =
            [PASSWORD_SESSION.to_be_bytes().as_slice(), &[0; 3], &sized(password)].concat();
        let words =
            [command].into_iter().chain(handles.iter().copied()).chain([session.len() as u32]);
        let body =
            [&words.flat_map(u32::to_be_bytes).collect::<Vec<_>>(), &session, parameters].concat();
        let size = (6 + body.len() as u32).to_be_bytes();
        self.0.write_all(&[[0x80, 0x02].as_slice(), &size, &body].concat())?;

        let mut header = [0; 10];
        self.0.read_exact(&mut header)?;
        let [_, _, _, _, high, low, result @ ..] = header;
        let mut reply =
            vec![0; usize::from(u16::from_be_bytes([high, low])).saturating_sub(header.len())];
        self.0.read_exact(&mut reply)?;
        match u32::from_be_bytes(result) {
            0 => Ok(reply),
            result => Err(TpmError { command, result }.into()),
        }
    }
}
