use std::collections::{HashMap, VecDeque};
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use surety_attestation::to_pem;

use crate::Simulator;
use crate::tdx::{FMSPC, Intel};

/// A stand-in for AMD's key distribution service and for a caching service of Intel's collateral, on loopback. It stops when it is dropped.
pub struct FakeKds {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// The header lines and the body, by path and query.
    documents: HashMap<String, (String, Vec<u8>)>,
    failures: VecDeque<(u16, Option<String>)>,
    requests: Vec<String>,
}

impl FakeKds {
    /// A service that knows no machine yet.
    pub fn start() -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let kds = Self { address: listener.local_addr()?, state: Arc::default() };
        let state = Arc::downgrade(&kds.state);
        std::thread::Builder::new().name("fake-kds".to_owned()).spawn(move || {
            for socket in listener.incoming().flatten() {
                let Some(state) = state.upgrade() else { break };
                // A client that goes away is its own concern.
                let _ = answer(&socket, &state);
            }
        })?;
        Ok(kds)
    }

    /// Its address, to use as a mirror.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Serves the machine's VCEK, chain and revocation list where AMD would, or its collateral where Intel would.
    pub fn enrol(&self, machine: &Simulator) {
        machine.trust_domain.iter().for_each(|it| self.enrol_at_intel(&it.intel));
        let Some(processor) = &machine.processor else { return };
        let [bootloader, tee, .., snp, microcode] = processor.tcb;
        let levels = format!(
            "blSPL={bootloader:02}&teeSPL={tee:02}&snpSPL={snp:02}&ucodeSPL={microcode:02}"
        );
        self.publish(
            &format!("/vcek/v1/Milan/{}?{levels}", hex::encode(processor.chip_id)),
            processor.vcek.clone(),
        );
        let chain =
            [&processor.signer, &processor.root].map(|der| to_pem("CERTIFICATE", der)).concat();
        self.publish("/vcek/v1/Milan/cert_chain", chain.into_bytes());
        self.publish("/vcek/v1/Milan/crl", processor.revocation_list.clone());
    }

    fn enrol_at_intel(&self, intel: &Intel) {
        let chain = [&intel.signer, &intel.root].map(|der| to_pem("CERTIFICATE", der)).concat();
        for (name, header, document) in [
            (format!("tcb?fmspc={FMSPC}"), "TCB-Info-Issuer-Chain", intel.tcb_info()),
            ("qe/identity".to_owned(), "SGX-Enclave-Identity-Issuer-Chain", intel.qe_identity()),
        ] {
            let target = format!("/tdx/certification/v4/{name}");
            self.publish_with_chain(
                &target,
                header,
                chain.as_bytes(),
                document.unwrap_or_default(),
            );
        }
        self.publish(
            "/sgx/certification/v4/pckcrl?ca=platform&encoding=der",
            intel.pck_list.clone(),
        );
        self.publish("/sgx/certification/v4/rootcacrl", hex::encode(&intel.root_list).into_bytes());
    }

    /// Serves `body` at this path and query.
    pub fn publish(&self, target: &str, body: Vec<u8>) {
        lock(&self.state).documents.insert(target.to_owned(), (String::new(), body));
    }

    /// Also sends its signer's chain in `header`, as Intel does.
    pub fn publish_with_chain(&self, target: &str, header: &str, pem: &[u8], body: Vec<u8>) {
        let line = format!("{header}: {}\r\n", percent_encode(pem, NON_ALPHANUMERIC));
        lock(&self.state).documents.insert(target.to_owned(), (line, body));
    }

    /// Answers one more request with `status`, and with this `Retry-After`.
    pub fn fail_next(&self, status: u16, retry_after: Option<&str>) {
        lock(&self.state).failures.push_back((status, retry_after.map(str::to_owned)));
    }

    /// The path and query of each request so far.
    pub fn requests(&self) -> Vec<String> {
        lock(&self.state).requests.clone()
    }
}

impl Drop for FakeKds {
    fn drop(&mut self) {
        self.state = Arc::default();
        // Wakes the server, which then finds its state gone.
        let _ = TcpStream::connect(self.address);
    }
}

fn answer(mut socket: &TcpStream, state: &Mutex<State>) -> io::Result<()> {
    socket.set_read_timeout(Some(Duration::from_secs(10)))?;
    let head: Vec<String> = BufReader::new(socket)
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    let target = head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default();
    let mut state = lock(state);
    state.requests.push(target.to_owned());
    let (status, (headers, body)) = match (state.failures.pop_front(), state.documents.get(target))
    {
        (Some((status, Some(pause))), _) => {
            (status, (format!("Retry-After: {pause}\r\n"), Vec::new()))
        }
        (Some((status, None)), _) => (status, Default::default()),
        (None, Some(document)) => (200, document.clone()),
        (None, None) => (404, Default::default()),
    };
    write!(
        socket,
        "HTTP/1.1 {status} Answer\r\n{headers}Content-Length: {}\r\nConnection: close\r\n\r\n",
        body.len()
    )?;
    socket.write_all(&body)
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}
