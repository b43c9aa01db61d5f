//! A guest's stdout and stderr, as lines of the runtime's log. A write always succeeds at once, shown or not.

use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use surety_base::sync::IgnorePoison;
use surety_base::{AgentName, RunId};
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::p2::{OutputStream, Pollable, StreamResult};

const MAX_LINE_BYTES: usize = 8 << 10;
const MAX_LINES: usize = 2000;

#[derive(Clone)]
pub(crate) struct Log(Arc<Mutex<Lines>>);

struct Lines {
    /// Without it, nothing is shown.
    source: Option<(AgentName, RunId)>,
    muted: bool,
    line: Vec<u8>,
    shown: usize,
}

impl Log {
    pub(crate) fn new(source: Option<(AgentName, RunId)>) -> Self {
        Self(Arc::new(Mutex::new(Lines { source, muted: false, line: Vec::new(), shown: 0 })))
    }

    pub(crate) fn mute(&self, muted: bool) {
        self.lines().muted = muted;
    }

    pub(crate) fn append(&self, bytes: &[u8]) {
        let mut lines = self.lines();
        if lines.muted || lines.source.is_none() {
            return;
        }
        for byte in bytes {
            lines.line.push(*byte);
            if *byte == b'\n' || lines.line.len() == MAX_LINE_BYTES {
                lines.show();
            }
        }
    }

    fn lines(&self) -> MutexGuard<'_, Lines> {
        self.0.locked()
    }
}

impl Lines {
    fn show(&mut self) {
        let line = std::mem::take(&mut self.line);
        let Some((agent, run)) = self.source.as_ref().filter(|_| !line.is_empty()) else { return };
        // Escaped, so that it can neither steer a terminal nor pose as another line.
        let text = String::from_utf8_lossy(&line)
            .trim_end()
            .escape_debug()
            .to_string()
            .replace("\\\"", "\"")
            .replace("\\'", "'");
        tracing::info!(%run, "{agent}> {text}");
        self.shown += 1;
        if self.shown == MAX_LINES {
            tracing::warn!(%run, "{agent} has printed {MAX_LINES} lines, and the rest are dropped");
            self.source = None;
        }
    }
}

impl Drop for Lines {
    fn drop(&mut self) {
        self.show();
    }
}

impl OutputStream for Log {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.append(&bytes);
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(1 << 20)
    }
}

#[wasmtime_wasi::async_trait]
impl Pollable for Log {
    async fn ready(&mut self) {}
}

impl IsTerminal for Log {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for Log {
    /// Only WASI 0.3 uses this, and that is not linked.
    fn async_stream(&self) -> Box<dyn tokio::io::AsyncWrite + Send + Sync> {
        Box::new(tokio::io::sink())
    }

    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }
}
