//! A PostgreSQL server as a service would have it: on TCP, with TLS and passwords.

use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

use super::{Folder, Process, block_on, eventually, free_port, loopback_certificate, provided};

const NOBODY: u32 = 65_534;

pub(crate) struct Database {
    pub(crate) port: u16,
    pub(crate) server: Process,
    superuser: Client,
    files: Files,
}

struct Files {
    root: tempfile::TempDir,
    programs: PathBuf,
    owner: Option<u32>,
    flags: &'static str,
}

impl Files {
    fn command(&self, program: &str, line: &str) -> Command {
        let mut command = Command::new(self.programs.join(program));
        command.args(line.split_whitespace()).current_dir(self.root.path());
        self.owner.into_iter().for_each(|id| _ = command.uid(id).gid(id));
        command
    }

    fn serve(&self, folder: &Folder, data: &str, port: u16) -> (Process, Client) {
        let (socket, tls) = (
            self.root.path().display(),
            "-c ssl=on -c ssl_cert_file=../cert -c ssl_key_file=../key",
        );
        // Only a benchmark needs the cost of syncing, as no test cuts the power.
        let sync = if cfg!(debug_assertions) { "-F" } else { "" };
        let line =
            format!("{sync} -D {data} -h 127.0.0.1 -p {port} -k {socket} {tls} {}", self.flags);
        let server = folder.spawn(self.command("postgres", &line));
        (
            server,
            eventually("PostgreSQL to start", || {
                connect(&format!("host={socket} port={port} user=postgres"))
            }),
        )
    }
}

impl Database {
    pub(crate) const ADMIN_PASSWORD: &str = "canary admin's password 4711";

    /// Writes its CA to the project, as `database.pem`. Its `admin` is no superuser.
    pub(crate) fn start(folder: &Folder) -> Option<Self> {
        Self::with(folder, "-c log_statement=all")
    }

    /// With an empty database for a broker, whose URL it returns. Its defaults are ones that a broker must override.
    pub(crate) fn for_a_broker(folder: &Folder) -> Option<(Self, String)> {
        let database = Self::with(
            folder,
            "-c synchronous_commit=off -c default_transaction_isolation=serializable",
        )?;
        database.query("CREATE ROLE surety LOGIN PASSWORD 'p@ss'");
        database.query("CREATE DATABASE surety OWNER surety");
        let ca = folder.path("project/database.pem");
        let url = format!(
            "postgres://surety:p%40ss@127.0.0.1:{}/surety?sslmode=verify-full&sslrootcert={}",
            database.port,
            ca.display()
        );
        Some((database, url))
    }

    /// As a crash would: without a checkpoint, and losing whatever was not yet written.
    pub(crate) fn crash(&mut self) {
        self.server.signal("QUIT");
        self.server.exit_code();
    }

    pub(crate) fn restart(&mut self, folder: &Folder) {
        (self.server, self.superuser) = self.files.serve(folder, "data", self.port);
    }

    /// From now on each commit waits for the standby of this name, unless that is empty.
    pub(crate) fn wait_for_standby(&self, name: &str) {
        self.query(&format!("ALTER SYSTEM SET synchronous_standby_names = '{name}'"));
        self.query("SELECT pg_reload_conf()");
        eventually("the reload", || {
            (self.query("SHOW synchronous_standby_names") == [name]).then_some(())
        });
    }

    /// A synchronous standby, with its port and a superuser's connection.
    pub(crate) fn standby(&self, folder: &Folder) -> (Process, u16, Client) {
        let (socket, port) = (self.files.root.path().display(), free_port());
        let line =
            format!("-D standby -h {socket} -p {} -U postgres -R -c fast --no-sync", self.port);
        let copied = self.files.command("pg_basebackup", &line).output().unwrap();
        assert!(copied.status.success(), "{copied:?}");
        let (server, superuser) = self.files.serve(folder, "standby", port);
        self.wait_for_standby("*");
        (server, port, superuser)
    }

    /// Sends the signal to the server and to each of its processes.
    pub(crate) fn signal_all(&self, name: &str) {
        self.server.signal(name);
        for process in super::dev::children(self.server.id()) {
            // It may have ended meanwhile.
            let _ = Command::new("sh").args(["-c", &format!("kill -{name} {process}")]).status();
        }
    }

    /// Replaces one of its folders with a copy of another. The server's is `data`.
    pub(crate) fn copy_files(&self, from: &str, to: &str) {
        let _ = std::fs::remove_dir_all(self.files.root.path().join(to));
        assert!(
            Command::new("cp")
                .args(["-a", from, to])
                .current_dir(self.files.root.path())
                .status()
                .unwrap()
                .success()
        );
    }

    fn with(folder: &Folder, flags: &'static str) -> Option<Self> {
        // The folder may hold only links to the server's own programs.
        let server = Path::new(&provided("SURETY_TEST_POSTGRES_PROGRAMS")?).join("postgres");
        let programs = server.canonicalize().unwrap().parent().unwrap().to_owned();
        // Not under TMPDIR, which can be too long for a socket's path.
        let (files, port) = (tempfile::tempdir_in("/tmp").unwrap(), free_port());
        let root = files.path();
        // PostgreSQL refuses to run as root.
        let owner = (root.metadata().unwrap().uid() == 0).then_some(NOBODY);
        let (certificate, key, ca) = loopback_certificate();
        folder.write("project/database.pem", ca);
        for (name, contents) in [("cert", certificate.pem()), ("key", key.serialize_pem())] {
            std::fs::write(root.join(name), contents).unwrap();
            std::fs::set_permissions(root.join(name), PermissionsExt::from_mode(0o600)).unwrap();
            chown(root.join(name), owner, owner).unwrap();
        }
        chown(root, owner, owner).unwrap();
        let files = Files { root: files, programs, owner, flags };
        let init = "-D data -U postgres --auth-local trust --auth-host scram-sha-256 -E UTF8 --no-locale --no-sync";
        let made = files.command("initdb", init).output().unwrap();
        assert!(made.status.success(), "{made:?}");
        let (server, superuser) = files.serve(folder, "data", port);
        let database = Self { port, server, superuser, files };
        database.query(&format!(
            "CREATE ROLE admin LOGIN CREATEROLE PASSWORD '{}'; CREATE ROLE reader ADMIN admin; CREATE ROLE writer ADMIN admin;
             CREATE TABLE contacts (id int PRIMARY KEY, name text, tags text[], extra jsonb, since date);
             INSERT INTO contacts VALUES (1, 'first', '{{a}}', '{{}}', '2020-01-31'), (2, 'second', NULL, NULL, NULL);
             GRANT SELECT ON contacts TO reader; GRANT ALL ON contacts TO writer",
            postgres_protocol::password::scram_sha_256(Self::ADMIN_PASSWORD.as_bytes()),
        ));
        Some(database)
    }

    pub(crate) fn url(&self) -> String {
        format!("postgres://127.0.0.1:{}/postgres", self.port)
    }

    /// The first column of each row, as a superuser.
    pub(crate) fn query(&self, statements: &str) -> Vec<String> {
        let first = |message| match message {
            SimpleQueryMessage::Row(row) => Some(row.get(0).unwrap_or("NULL").to_owned()),
            _ => None,
        };
        block_on(self.superuser.simple_query(statements))
            .unwrap()
            .into_iter()
            .filter_map(first)
            .collect()
    }

    /// Those that a provider has made.
    pub(crate) fn roles(&self) -> Vec<String> {
        self.query("SELECT rolname FROM pg_roles WHERE rolname ~ '^(surety_|v-)'")
    }

    pub(crate) fn sign_in(&self, user: &str, password: &str) -> Option<Client> {
        connect(&format!(
            "host=127.0.0.1 port={} dbname=postgres user={user} password={password}",
            self.port
        ))
    }
}

impl Drop for Database {
    /// Killed outright, it would leave its shared memory behind.
    fn drop(&mut self) {
        if !self.server.has_ended() {
            self.server.signal("CONT");
            self.crash();
        }
    }
}

fn connect(settings: &str) -> Option<Client> {
    block_on(async {
        let (client, connection) = tokio_postgres::connect(settings, NoTls).await.ok()?;
        tokio::spawn(connection);
        Some(client)
    })
}
