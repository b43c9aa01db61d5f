//! Reports from Linux: through configfs-tsm, or else `/dev/sev-guest`.

use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{fmt, fs, io};

use super::tsm;
use crate::snp::certificates_in_table;
use surety_base::sync::IgnorePoison;

const GUEST_DEVICE: &str = "/dev/sev-guest";
/// If the host throttles a guest for a minute, the driver wipes its key and every later request fails.
const REQUEST_INTERVAL: Duration = Duration::from_secs(2);
const NO_TSM: &str = "this kernel has no configfs-tsm, and this build cannot use /dev/sev-guest: \
    build with `--features sev-guest`, or use `surety`";
const ATTEMPTS: usize = 3;

/// A report, and the host's certificates as concatenated DER.
type Answer = (Vec<u8>, Vec<u8>);

pub(super) struct SnpDevice {
    has_tsm: bool,
    last_request: Mutex<Option<Instant>>,
}

impl SnpDevice {
    pub(super) fn find() -> Result<Self, String> {
        // TDX has configfs-tsm too, so that alone says nothing. The driver that feeds it also makes the device.
        if Path::new(GUEST_DEVICE).exists() {
            let has_tsm = Path::new(tsm::REPORTS).is_dir();
            if !has_tsm && !cfg!(feature = "sev-guest") {
                return Err(NO_TSM.to_owned());
            }
            Ok(Self { has_tsm, last_request: Mutex::default() })
        } else {
            Err(format!(
                "there is no {GUEST_DEVICE}: this is not an SEV-SNP guest, or needs `modprobe sev-guest`"
            ))
        }
    }

    pub(super) fn report(&self, data: [u8; 64]) -> io::Result<Answer> {
        let mut last_request = self.last_request.locked();
        for _ in 0..ATTEMPTS {
            std::thread::sleep(
                last_request
                    .map_or(Duration::ZERO, |last| REQUEST_INTERVAL.saturating_sub(last.elapsed())),
            );
            let answer = match self.has_tsm {
                true => tsm::in_own_folder(|request| exchange(request, &data)),
                false => through_device(data),
            };
            *last_request = Some(Instant::now());
            // Kernels have been seen to give an empty report.
            if !answer.as_ref().is_ok_and(|(report, _)| report.is_empty()) {
                return answer;
            }
        }
        Err(io::Error::other("the kernel gives only empty reports"))
    }
}

impl fmt::Display for SnpDevice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "reports come through {}", if self.has_tsm { tsm::REPORTS } else { GUEST_DEVICE })
    }
}

fn exchange(request: &Path, data: &[u8; 64]) -> io::Result<Answer> {
    // Under an SVSM the guest may not ask for VMPL 0.
    fs::write(
        request.join("privlevel"),
        fs::read_to_string(request.join("privlevel_floor"))?.trim(),
    )?;
    fs::write(request.join("inblob"), data)?;
    let report = fs::read(request.join("outblob"))?;
    // The table is the host's, and a bad one must not stop the report: the verifier can fetch its own.
    let table = fs::read(request.join("auxblob")).unwrap_or_default();
    Ok((report, certificates_in_table(&table).unwrap_or_default()))
}

#[cfg(all(target_os = "linux", feature = "sev-guest"))]
fn through_device(data: [u8; 64]) -> io::Result<Answer> {
    // The extended request would bring the host's certificates, but the crate follows that table's offsets without bounds.
    let report = sev::firmware::guest::Firmware::open()?.get_report(None, Some(data), Some(0));
    Ok((report.map_err(|error| io::Error::other(error.to_string()))?, Vec::new()))
}

#[cfg(not(all(target_os = "linux", feature = "sev-guest")))]
fn through_device(_: [u8; 64]) -> io::Result<Answer> {
    Err(io::Error::other(NO_TSM))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Only a kernel fills a new folder, so this stands in for the files of one.
    #[test]
    fn a_request_asks_at_the_lowest_level_allowed_and_needs_no_table() {
        let request = tempfile::tempdir().unwrap();
        for (name, contents) in
            [("privlevel_floor", "2\n"), ("outblob", "the report"), ("auxblob", "")]
        {
            fs::write(request.path().join(name), contents).unwrap();
        }
        assert_eq!(
            exchange(request.path(), &[7; 64]).unwrap(),
            (b"the report".to_vec(), Vec::new())
        );
        assert_eq!(fs::read(request.path().join("privlevel")).unwrap(), b"2");
        assert_eq!(fs::read(request.path().join("inblob")).unwrap(), [7; 64]);
    }
}
