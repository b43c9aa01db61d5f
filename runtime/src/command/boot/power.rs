//! The power button, which stops the runtime as SIGTERM does, and powering off.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use rustix::system::{RebootCommand, reboot};
use surety_cli::failure::{Failure, Result};
use surety_cli::files::wrong;

/// The end of a `struct input_event`: `EV_KEY`, `KEY_POWER`, and 1 for pressed.
const PRESSED: [u8; 8] = [1, 0, 116, 0, 1, 0, 0, 0];
const EVENT_BYTES: usize = 24;
/// Azure sends no button's event. Its driver has the kernel run this command.
const POWER_OFF_COMMAND: &str = "/proc/sys/kernel/poweroff_cmd";

pub(super) fn watch_the_button() -> Result<()> {
    fs::write(POWER_OFF_COMMAND, "/usr/bin/surety-runtime power-button")
        .map_err(wrong(Path::new(POWER_OFF_COMMAND)))?;
    let devices = fs::read_dir("/dev/input").into_iter().flatten().flatten();
    for device in devices.filter(|it| it.file_name().as_encoded_bytes().starts_with(b"event")) {
        let mut events = File::open(device.path()).map_err(wrong(&device.path()))?;
        let watch = move || {
            let mut event = [0; EVENT_BYTES];
            while events.read_exact(&mut event).is_ok() {
                if event.ends_with(&PRESSED) {
                    let _ = press_the_button();
                }
            }
        };
        std::thread::Builder::new().spawn(watch).map_err(Failure::unavailable)?;
    }
    Ok(())
}

pub(crate) fn press_the_button() -> Result<()> {
    if !Path::new(super::MODULES).exists() {
        return Err(Failure::usage(
            "this stops a machine that runs Surety's image, and this is none",
        ));
    }
    kill_process(Pid::INIT, Signal::TERM).map_err(Failure::unavailable)
}

/// Powers off if this is process 1, which may not exit. Otherwise it returns.
pub(crate) fn power_off() {
    if std::process::id() == 1 {
        // For the console to drain.
        std::thread::sleep(Duration::from_secs(1));
        let _ = reboot(RebootCommand::PowerOff);
    }
}
