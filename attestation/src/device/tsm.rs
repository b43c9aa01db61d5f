//! Linux's configfs-tsm, through which SEV-SNP and TDX guests ask for evidence.

use std::path::Path;
use std::sync::Mutex;
use std::{fs, io};
use surety_base::sync::IgnorePoison;

pub(super) const REPORTS: &str = "/sys/kernel/config/tsm/report";
/// Only root can make a folder there. For any other user, root makes this one and gives it to them.
const GRANTED: &str = "surety";

/// So that no other program can change the request.
pub(super) fn in_own_folder<T>(exchange: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let name = format!("surety-{}", hex::encode(surety_base::random::bytes::<8>()));
    let (request, granted) = (Path::new(REPORTS).join(name), Path::new(REPORTS).join(GRANTED));
    match fs::create_dir(&request) {
        Ok(()) => {
            let answer = exchange(&request);
            fs::remove_dir(&request).and(answer)
        }
        Err(_) if granted.is_dir() => {
            static TURN: Mutex<()> = Mutex::new(());
            let _turn = TURN.locked();
            exchange(&granted)
        }
        Err(why) => Err(io::Error::other(format!(
            "{REPORTS}: {why}; it needs root, or a folder `{GRANTED}` there that root has given to this user"
        ))),
    }
}
