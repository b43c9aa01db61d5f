use std::collections::{HashMap, VecDeque};
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use surety_attestation::to_pem;

use crate::Simulator;

/// A stand-in for AMD's key distribution service, on loopback. It stops when it is dropped.
pub struct FakeKds {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    documents: HashMap<String, Vec<u8>>,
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

    /// Serves the machine's VCEK, chain and revocation list where AMD would.
    pub fn enrol(&self, machine: &Simulator) {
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

    /// Serves `body` at this path and query.
    pub fn publish(&self, target: &str, body: Vec<u8>) {
        lock(&self.state).documents.insert(target.to_owned(), body);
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
    let (status, pause, body) = match (state.failures.pop_front(), state.documents.get(target)) {
        (Some((status, pause)), _) => (status, pause, Vec::new()),
        (None, Some(body)) => (200, None, body.clone()),
        (None, None) => (404, None, Vec::new()),
    };
    let pause = pause.map(|pause| format!("Retry-After: {pause}\r\n")).unwrap_or_default();
    write!(
        socket,
        "HTTP/1.1 {status} Answer\r\n{pause}Content-Length: {}\r\nConnection: close\r\n\r\n",
        body.len()
    )?;
    socket.write_all(&body)
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}
