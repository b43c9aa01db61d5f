//! A managed `swtpm`, and the commands that provision and use it. They go straight
//! to its socket, so that no TPM software stack has to be installed.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use surety_attestation::Digest;
use surety_attestation::tpm::Challenge;
use tempfile::TempDir;

use super::boot::{Boot, SHA256};
use super::wire::{SELECTION, Template, sized, split_sized};
use crate::SimulatorError;
use crate::error::Failure;

const EVICT_CONTROL: u32 = 0x120;
const NV_DEFINE_SPACE: u32 = 0x12A;
const CREATE_PRIMARY: u32 = 0x131;
const NV_WRITE: u32 = 0x137;
const ACTIVATE_CREDENTIAL: u32 = 0x147;
const QUOTE: u32 = 0x158;
const FLUSH_CONTEXT: u32 = 0x165;
const PCR_EXTEND: u32 = 0x182;
const RC_NV_DEFINED: u32 = 0x14C;
const RC_RETRY: u32 = 0x922;
const OWNER: u32 = 0x4000_0001;
const ENDORSEMENT: u32 = 0x4000_000B;
/// `TPMS_AUTH_COMMAND` for an empty password.
const PASSWORD: [u8; 9] = [0x40, 0, 0, 9, 0, 0, 0, 0, 0];
/// ownerwrite, ownerread, authread and no_da.
const NV_ATTRIBUTES: u32 = 0x0206_0002;
const TIMEOUT: Duration = Duration::from_secs(60);

/// swtpm runs until this shell's input closes, so it ends with us even after SIGKILL.
const SUPERVISOR: &str = r#"exec 3<&0
swtpm "$@" </dev/null & tpm=$!
{ read -r _ <&3; kill "$tpm"; } >/dev/null 2>&1 &
wait "$tpm""#;

pub(crate) struct Swtpm {
    supervisor: Child,
    port: u16,
    /// It has no resource manager, and room for three objects.
    turn: Mutex<()>,
    _scratch: TempDir,
}

/// A transient key, which is flushed when this is dropped.
struct TransientKey<'a> {
    tpm: &'a Swtpm,
    handle: u32,
    area: Vec<u8>,
}

impl Swtpm {
    /// With `state` it is the same TPM at each start.
    pub(super) fn start(state: Option<&Path>) -> Result<Self, SimulatorError> {
        let mut failure = String::new();
        // Another program can take a port between our choosing it and swtpm's binding it.
        for _ in 0..5 {
            match Self::try_start(state) {
                Ok(started) => return Ok(started),
                Err(why) => failure = why.to_string(),
            }
        }
        Err(SimulatorError::Swtpm(failure.trim().to_owned()))
    }

    fn try_start(state: Option<&Path>) -> Result<Self, Failure> {
        let scratch = tempfile::tempdir()?;
        let (folder, log, marker) = (
            state.map_or(scratch.path().to_owned(), |state| state.join("swtpm")),
            scratch.path().join("log"),
            scratch.path().join("pid"),
        );
        std::fs::create_dir_all(&folder)?;
        let port = free_ports()?;
        let socket = |port| format!("type=tcp,bindaddr=127.0.0.1,port={port}");
        let supervisor = Command::new("sh")
            .args([
                "-c",
                SUPERVISOR,
                "sh",
                "socket",
                "--tpm2",
                "--flags",
                "not-need-init,startup-clear",
                "--tpmstate",
                "dir=.",
            ])
            .args([
                "--server",
                &socket(port),
                "--ctrl",
                &socket(port + 1),
                "--pid",
                &format!("file={}", marker.display()),
            ])
            .current_dir(folder)
            // Ctrl-C is for whoever uses the TPM, which may still need it while stopping.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(std::fs::File::create(&log)?)
            .spawn()?;
        let (mut tpm, started) =
            (Self { supervisor, port, turn: Mutex::default(), _scratch: scratch }, Instant::now());
        // It writes this file once the ports are its own.
        while !marker.exists() {
            if tpm.supervisor.try_wait()?.is_some() || started.elapsed() > TIMEOUT {
                return Err(std::fs::read_to_string(log)?.into());
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        tpm.public_area(Template::EccEndorsement)
            .map_err(|error| std::fs::read_to_string(log).unwrap_or(error.to_string()))?;
        Ok(tpm)
    }

    pub(crate) fn tcti(&self) -> String {
        format!("swtpm:host=127.0.0.1,port={}", self.port)
    }

    pub(super) fn boot(&self, boot: &Boot) -> Result<(), Failure> {
        boot.events.iter().try_for_each(|event| {
            let digests = [
                1u32.to_be_bytes().as_slice(),
                &SHA256.to_be_bytes(),
                Digest::of(&event.data).as_bytes(),
            ]
            .concat();
            self.send(PCR_EXTEND, &[event.pcr], 1, &digests).map(drop)
        })
    }

    pub(super) fn public_area(&self, template: Template) -> Result<Vec<u8>, Failure> {
        Ok(self.create(template)?.area.clone())
    }

    /// Returns the key's public area.
    pub(super) fn persist(&self, template: Template, handle: u32) -> Result<Vec<u8>, Failure> {
        let key = self.create(template)?;
        self.send(EVICT_CONTROL, &[OWNER, key.handle], 1, &handle.to_be_bytes())?;
        Ok(key.area.clone())
    }

    pub(super) fn write_nv(&self, index: u32, password: &[u8], data: &[u8]) -> Result<(), Failure> {
        let size = (data.len() as u16).to_be_bytes();
        let public = [
            index.to_be_bytes().as_slice(),
            &SHA256.to_be_bytes(),
            &NV_ATTRIBUTES.to_be_bytes(),
            &[0, 0],
            &size,
        ]
        .concat();
        self.send(NV_DEFINE_SPACE, &[OWNER], 1, &[sized(password), sized(&public)].concat())?;
        (0u16..).step_by(512).zip(data.chunks(512)).try_for_each(|(offset, chunk)| {
            self.send(
                NV_WRITE,
                &[OWNER, index],
                1,
                &[sized(chunk).as_slice(), &offset.to_be_bytes()].concat(),
            )
            .map(drop)
        })
    }

    pub(super) fn quote(
        &self,
        template: Template,
        nonce: &[u8],
    ) -> Result<(Vec<u8>, Vec<u8>), Failure> {
        let _turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
        let key = self.create(template)?;
        let answer = self.send(
            QUOTE,
            &[key.handle],
            1,
            &[sized(nonce).as_slice(), &[0x00, 0x10], &SELECTION].concat(),
        )?;
        let (quote, signature) = split_sized(parameters(&answer)?)?;
        Ok((quote.to_vec(), signature.to_vec()))
    }

    pub(super) fn activate(
        &self,
        template: Template,
        challenge: &Challenge,
    ) -> Result<Vec<u8>, Failure> {
        let _turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
        let (key, endorsement) = (self.create(template)?, self.create(Template::EccEndorsement)?);
        let blobs = [sized(&challenge.credential), sized(&challenge.secret)].concat();
        let answer =
            self.send(ACTIVATE_CREDENTIAL, &[key.handle, endorsement.handle], 2, &blobs)?;
        Ok(split_sized(parameters(&answer)?)?.0.to_vec())
    }

    fn create(&self, template: Template) -> Result<TransientKey<'_>, Failure> {
        // No secret, the template, no outside data and no PCRs.
        let request = [sized(&[0; 4]), sized(&template.blank()?), vec![0; 6]].concat();
        let answer = self.send(CREATE_PRIMARY, &[ENDORSEMENT], 1, &request)?;
        let (handle, rest) = answer.split_first_chunk().ok_or("swtpm gave no handle")?;
        let mut key =
            TransientKey { tpm: self, handle: u32::from_be_bytes(*handle), area: Vec::new() };
        key.area = split_sized(parameters(rest)?)?.0.to_vec();
        Ok(key)
    }

    /// One command, with an empty password for each of its first `passwords` handles.
    fn send(
        &self,
        code: u32,
        handles: &[u32],
        passwords: usize,
        arguments: &[u8],
    ) -> Result<Vec<u8>, Failure> {
        let mut body: Vec<u8> =
            [code].iter().chain(handles).flat_map(|word| word.to_be_bytes()).collect();
        if passwords > 0 {
            body.extend(((PASSWORD.len() * passwords) as u32).to_be_bytes());
            body.extend(PASSWORD.repeat(passwords));
        }
        let tag = [0x80, if passwords > 0 { 2 } else { 1 }];
        let command = [
            tag.as_slice(),
            &((6 + body.len() + arguments.len()) as u32).to_be_bytes(),
            &body,
            arguments,
        ]
        .concat();
        for _ in 0..10 {
            // It serves one connection at a time, so none is kept.
            let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port))?;
            socket.set_read_timeout(Some(TIMEOUT))?;
            socket.write_all(&command)?;
            let mut header = [0; 10];
            socket.read_exact(&mut header)?;
            let [_, _, _, _, high, low, result @ ..] = header;
            let mut answer =
                vec![0; usize::from(u16::from_be_bytes([high, low])).saturating_sub(header.len())];
            socket.read_exact(&mut answer)?;
            match u32::from_be_bytes(result) {
                RC_RETRY => {}
                // A TPM with kept state is provisioned already.
                0 | RC_NV_DEFINED => return Ok(answer),
                error => {
                    return Err(
                        format!("swtpm answered {error:#x} to the command {code:#x}").into()
                    );
                }
            }
        }
        Err("swtpm keeps asking for a retry".into())
    }
}

impl Drop for TransientKey<'_> {
    fn drop(&mut self) {
        // If this fails, the TPM has gone, and its handles with it.
        let _ = self.tpm.send(FLUSH_CONTEXT, &[self.handle], 0, &[]);
    }
}

impl Drop for Swtpm {
    fn drop(&mut self) {
        // Waiting closes the supervisor's input first.
        let _ = self.supervisor.wait();
    }
}

/// An answer's parameters, which follow their size and precede its sessions.
fn parameters(answer: &[u8]) -> Result<&[u8], Failure> {
    let found = answer
        .split_first_chunk()
        .and_then(|(size, rest)| rest.get(..u32::from_be_bytes(*size) as usize));
    Ok(found.ok_or("swtpm's answer is truncated")?)
}

/// The swtpm TCTI expects the control port right after the command port. Both are below
/// the range that the system gives to connections, of which that TCTI makes one for each command.
fn free_ports() -> Result<u16, Failure> {
    for _ in 0..100 {
        let mut random = [0; 2];
        aws_lc_rs::rand::fill(&mut random)?;
        let port = 10_000 + u16::from_le_bytes(random) % 20_000;
        if [port, port + 1]
            .iter()
            .all(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok())
        {
            return Ok(port);
        }
    }
    Err("no two loopback ports are free".into())
}
