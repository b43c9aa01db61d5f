//! TD quotes from Linux, through configfs-tsm.

use std::path::Path;
use std::{fmt, fs, io};

use super::tsm;
use crate::TdxEvidence;
use crate::tdx::RawQuote;

const GUEST_DEVICE: &str = "/dev/tdx_guest";
const EVENT_LOG: &str = "/sys/firmware/acpi/tables/data/CCEL";
const MAX_EVENT_LOG_BYTES: usize = 768 << 10;
/// The last event's own data may end in bytes that look like padding.
const PADDING_KEPT: usize = 4 << 10;

pub(super) struct TdxDevice;

impl TdxDevice {
    pub(super) fn find() -> Result<Self, String> {
        if !Path::new(GUEST_DEVICE).exists() {
            Err(format!(
                "there is no {GUEST_DEVICE}: this is not a TDX guest, or needs `modprobe tdx-guest`"
            ))
        } else if !Path::new(tsm::REPORTS).is_dir() {
            Err(format!("there is no {}: use Linux 6.7 or later, and mount configfs", tsm::REPORTS))
        } else {
            Ok(Self)
        }
    }

    pub(super) fn quote(&self, data: &[u8; 64]) -> io::Result<TdxEvidence> {
        let quote = tsm::in_own_folder(|request| exchange(request, data))?;
        let event_log = fs::read(EVENT_LOG).ok().and_then(without_padding);
        Ok(TdxEvidence { quote, event_log, ..TdxEvidence::default() })
    }
}

impl fmt::Display for TdxDevice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "quotes come through {}", tsm::REPORTS)
    }
}

fn exchange(request: &Path, data: &[u8; 64]) -> io::Result<Vec<u8>> {
    fs::write(request.join("inblob"), data)?;
    // The host makes the quote, and a host that cannot gives an error or nothing.
    let quote = fs::read(request.join("outblob")).map_err(|error| error.to_string());
    let checked =
        quote.and_then(|it| RawQuote::parse(&it).map(drop).map(|()| it).map_err(|why| why.message));
    checked.map_err(|why| {
        io::Error::other(format!("the host's quote generation service gave no usable quote: {why}"))
    })
}

/// The table is the firmware's whole area, which is mostly padding. An empty one is no log.
fn without_padding(mut log: Vec<u8>) -> Option<Vec<u8>> {
    let used = log.iter().rposition(|byte| Some(byte) != log.last())? + 1;
    log.truncate(used + PADDING_KEPT);
    (log.len() <= MAX_EVENT_LOG_BYTES).then_some(log)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Only a kernel fills a new folder, so this stands in for the files of one.
    #[test]
    fn a_host_that_gives_no_quote_is_named() {
        let request = tempfile::tempdir().unwrap();
        fs::write(request.path().join("outblob"), "").unwrap();
        let error = exchange(request.path(), &[7; 64]).unwrap_err().to_string();
        assert!(error.contains("quote generation service"), "{error}");
        assert_eq!(fs::read(request.path().join("inblob")).unwrap(), [7; 64]);
    }

    #[test]
    fn most_of_a_logs_padding_is_dropped() {
        let log = without_padding([vec![1; 100], vec![0xFF; 1 << 20]].concat()).unwrap();
        assert_eq!(log.len(), 100 + PADDING_KEPT);
        assert_eq!(without_padding(vec![0xFF; 100]), None);
    }
}
