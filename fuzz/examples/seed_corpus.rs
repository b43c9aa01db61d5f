//! Writes each target's good inputs to `fuzz/corpus`, for the fuzzer to start from.

use std::path::Path;

use surety_fuzz::Target;

fn main() -> std::io::Result<()> {
    for (target, name) in Target::ALL {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(name);
        std::fs::create_dir_all(&folder)?;
        target.samples().iter().enumerate().try_for_each(|(index, sample)| {
            std::fs::write(folder.join(format!("sample-{index}")), sample)
        })?;
    }
    Ok(())
}
