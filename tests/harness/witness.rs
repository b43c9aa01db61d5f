//! The real litewitness.

use std::path::PathBuf;
use std::process::Command;

use super::{Folder, Process, eventually, free_port, provided};

pub(crate) struct Witness {
    pub(crate) url: String,
    pub(crate) key: String,
    control: PathBuf,
    database: PathBuf,
    _processes: [Process; 2],
}

impl Witness {
    pub(crate) fn start(folder: &Folder, name: &str) -> Option<Self> {
        let program = PathBuf::from(provided("SURETY_TEST_LITEWITNESS")?);
        let address = format!("127.0.0.1:{}", free_port());
        let shell = |script: &str| {
            let mut command = Command::new("sh");
            command.args(["-ec", script]).current_dir(folder.path(""));
            command.env("NAME", name).env("SSH_AUTH_SOCK", format!("{name}.sock"));
            command
        };
        // It signs through an SSH agent.
        let agent = folder.spawn(shell(
            "ssh-keygen -q -t ed25519 -N '' -f $NAME.ssh; exec ssh-agent -D -a $NAME.sock",
        ));
        eventually("the agent", || {
            shell("ssh-add $NAME.ssh").output().unwrap().status.success().then_some(())
        });
        let fingerprint = "$(ssh-keygen -l -f $NAME.ssh.pub | cut -d' ' -f2)";
        let flags = format!(
            "-name $NAME -db $NAME.db -ssh-agent $NAME.sock -listen {address} -key {fingerprint}"
        );
        let server = folder.spawn(shell(&format!("exec {} {flags}", program.display())));
        eventually("the witness", || std::net::TcpStream::connect(&address).ok());
        Some(Self {
            url: format!("http://{address}"),
            key: server.log().split_once("vkey=").unwrap().1.lines().next().unwrap().to_owned(),
            control: program.with_file_name("witnessctl"),
            database: folder.path(&format!("{name}.db")),
            _processes: [agent, server],
        })
    }

    /// As its operator would. A log that it knows gets a further key.
    pub(crate) fn trust(&self, log_key: &str) {
        let run = |action: &str, more: &[&str]| {
            let mut command = Command::new(&self.control);
            command.arg(action).arg("-db").arg(&self.database);
            command
                .args(["-origin", log_key.split('+').next().unwrap()])
                .args(more)
                .output()
                .unwrap()
        };
        run("add-log", &[]);
        let added = run("add-key", &["-key", log_key.trim()]);
        assert!(added.status.success(), "{added:?}");
    }
}
