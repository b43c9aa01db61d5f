//! Process agents. Each system is built once, with the real pip or npm, and the tests' agents share that build.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use super::{Folder, Ran, SETTINGS, copy_folder, provided};

const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs");
/// Where the programs expect the payments service.
const PAYMENTS_URL: &str = "https://payments.example.com";

#[derive(Clone, Copy)]
pub(crate) enum System {
    /// Python with its standard library alone.
    Plain,
    Sdks,
    Node,
}

impl System {
    /// Its line of `[process]`, and the files that it is built from.
    fn inputs(self) -> (&'static str, [&'static str; 2]) {
        match self {
            Self::Node => ("node = 'package.json'", ["package.json", "package-lock.json"]),
            _ => ("python = 'requirements.txt'", ["requirements.txt", "requirements.lock"]),
        }
    }

    fn built(self) -> &'static Path {
        static BUILT: [OnceLock<PathBuf>; 3] = [const { OnceLock::new() }; 3];
        BUILT[self as usize].get_or_init(|| {
            let folder =
                Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("system-{}", self as usize));
            let (setting, [wanted, _]) = self.inputs();
            let text = std::fs::read_to_string(format!("{PROGRAMS}/{wanted}")).unwrap();
            std::fs::create_dir_all(&folder).unwrap();
            std::fs::write(
                folder.join(wanted),
                if matches!(self, Self::Plain) { "" } else { &text },
            )
            .unwrap();
            std::fs::write(
                folder.join("agent.toml"),
                format!("name = 'system'\n[process]\ncommand = ['none']\n{setting}"),
            )
            .unwrap();
            let built = Command::new(env!("CARGO_BIN_EXE_surety"))
                .args(["agent", "build"])
                .arg(&folder)
                .output()
                .unwrap();
            assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
            folder
        })
    }
}

impl Folder {
    /// `None` where there is no sandbox.
    pub(crate) fn for_processes() -> Option<Self> {
        provided("SURETY_TEST_SANDBOX").map(|_| Self::new())
    }

    /// An agent that the purpose lists, and that declares all of its capabilities. `process` is its table of that name.
    pub(crate) fn process_agent(&self, name: &str, process: &str) {
        if !self.read(SETTINGS).contains("payments.example.com'\naudience") {
            self.replace(
                SETTINGS,
                "audience = ",
                &format!("fetch_url = '{PAYMENTS_URL}'\naudience = "),
            );
        }
        self.list_agent(name, &format!("[process]\n{process}"));
    }

    /// Such an agent, which runs one of the scripts in `tests/programs`.
    pub(crate) fn program(&self, name: &str, system: System, script: &str) {
        let ((setting, files), folder) =
            (system.inputs(), self.path(&format!("project/agents/{name}")));
        let interpreter = if matches!(system, System::Node) { "node" } else { "python" };
        copy_folder(Path::new(PROGRAMS), &folder);
        self.process_agent(name, &format!("command = ['{interpreter}', '{script}']\n{setting}"));
        for file in files {
            std::fs::copy(system.built().join(file), folder.join(file)).unwrap();
        }
        std::os::unix::fs::symlink(system.built().join(".archive"), folder.join(".archive"))
            .unwrap();
    }

    /// The agent `script`, which runs the Python that its input holds, with the helpers of `tests/programs/script.py`.
    pub(crate) fn script_agent(&self) {
        self.program("script", System::Plain, "script.py");
    }

    pub(crate) fn script(&self, flags: &str, python: &str) -> Ran {
        self.start("script", flags, &python.into())
    }

    /// With this machine's environment, where pip and npm find their registries.
    pub(crate) fn build_agent(&self, folder: &str) -> Ran {
        let mut command = self.command("agent build --json", &[folder]);
        Ran::of(command.envs(std::env::vars()))
    }
}

/// One image that umoci has made, as skopeo saves it: for OCI, for Docker, and for OCI with zstd. Its second layer
/// deletes a file and replaces a folder. It lists `/etc/notes`, and sends its input as a refund.
pub(crate) fn busybox_images(folder: &Folder) -> Option<[&'static str; 3]> {
    provided("SURETY_TEST_SANDBOX")?;
    let made = Command::new("bash")
        .arg(format!("{PROGRAMS}/make-images.sh"))
        .current_dir(folder.path(""))
        .output()
        .unwrap();
    assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
    folder.replace(
        SETTINGS,
        "audience = ",
        "fetch_url = 'http://payments.example.com'\naudience = ",
    );
    Some(["oci.tar", "docker.tar", "zstd.tar"])
}
