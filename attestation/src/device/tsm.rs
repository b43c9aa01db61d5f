//! Linux's configfs-tsm, through which SEV-SNP and TDX guests ask for evidence.

use std::path::Path;
use std::{fs, io};

pub(super) const REPORTS: &str = "/sys/kernel/config/tsm/report";

/// A folder of its own, so that no other program can change the request.
pub(super) fn in_new_folder<T>(exchange: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let name = format!("surety-{}", hex::encode(surety_base::random::bytes::<8>()));
    let request = Path::new(REPORTS).join(name);
    fs::create_dir(&request)
        .map_err(|error| io::Error::other(format!("{REPORTS}: {error}; it needs root")))?;
    let answer = exchange(&request);
    fs::remove_dir(&request).and(answer)
}
