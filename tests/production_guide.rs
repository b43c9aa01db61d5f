//! The commands of docs/guides/production.md, in an empty folder and against a broker that is set to production.

use std::process::Command;

use serde_json::json;

use crate::harness::{
    Folder, Issuer, POLICIES, Process, Tool, Vault, Witness, eventually, free_port, postgres,
    sibling,
};
use crate::tpm_peers::{has_tss, tool as tpm_tool};

struct Reader {
    /// Each of the guide's blocks that is still to be run: its comment, and its commands.
    blocks: std::vec::IntoIter<(String, Vec<String>)>,
    servers: Vec<Process>,
    url: String,
    issuer: Issuer,
    folder: Folder,
}

impl Reader {
    /// The next block's commands, which must be those of `who`. A token stands in for their `surety login`.
    fn next(&mut self, who: &str, subject: &str) -> Vec<String> {
        let (comment, commands) = self.blocks.next().unwrap();
        assert!(comment.contains(who), "{comment}");
        let roles = if subject == "USER" { json!(["support"]) } else { json!([]) };
        let token = self.issuer.token(json!({"sub": subject, "roles": roles}));
        self.folder.variables = vec![
            ("SURETY_URL", self.url.clone()),
            ("SURETY_CA", "ca.pem".into()),
            ("SURETY_TOKEN", token),
        ];
        commands.into_iter().filter(|it| !it.starts_with("surety login")).collect()
    }

    /// Returns all that it printed.
    #[track_caller]
    fn run(&mut self, line: &str, exit: i32) -> String {
        let (like, mut shell) = (self.folder.command("", &[]), Command::new("/bin/sh"));
        shell.env_clear().envs(like.get_envs().map(|(name, value)| (name, value.unwrap())));
        shell.env("PATH", sibling("surety").parent().unwrap()).current_dir(self.folder.path(""));
        if line.ends_with(" serve") {
            shell.args(["-c", &format!("exec {line} --json")]);
            self.servers.push_mut(self.folder.spawn(shell)).first_line();
            return String::new();
        }
        let output = shell.args(["-c", line]).output().unwrap();
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(exit), "{line}: {printed}");
        printed
    }

    fn follow(&mut self, who: &str, subject: &str) -> String {
        self.next(who, subject).iter().map(|line| self.run(line, 0)).collect()
    }
}

/// A production broker refuses Surety's own simulators, so this is swtpm as a vendor of the test's own would ship it.
fn vendors_tpm(folder: &Folder) -> (Process, String) {
    let port = eventually("two ports", || {
        Some(free_port()).filter(|it| std::net::TcpListener::bind(("127.0.0.1", it + 1)).is_ok())
    });
    let script = format!(
        r#"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=Vendor -keyout vendor.key -out vendor.pem
        printf 'statedir = .\nsigningkey = vendor.key\nissuercert = vendor.pem\ncertserial = serial\n' >ca.conf
        printf 'create_certs_tool = %s\ncreate_certs_tool_config = ca.conf\n' "$(command -v swtpm_localca)" >setup.conf
        swtpm_setup --tpm2 --create-ek-cert --pcr-banks sha256 --config setup.conf --tpmstate .
        exec swtpm socket --tpm2 --tpmstate dir=. --flags not-need-init,startup-clear --server type=tcp,port={port} --ctrl type=tcp,port={}"#,
        port + 1
    );
    let mut shell = Command::new("sh");
    shell.args(["-ec", &script]).current_dir(folder.path(""));
    let (process, tcti) = (folder.spawn(shell), format!("swtpm:host=127.0.0.1,port={port}"));
    eventually("swtpm", || std::net::TcpStream::connect(("127.0.0.1", port + 1)).ok());
    tpm_tool(
        &tcti,
        &format!("for pcr in 0 4 7; do tpm2_pcrextend $pcr:sha256={}; done", "1".repeat(64)),
    );
    (process, tcti)
}

#[test]
fn a_pipeline_proposes_a_looser_policy_a_person_reviews_it_and_the_receipt_names_both() {
    let (folder, peers, issuer, tool) =
        (Folder::new(), Folder::new(), Issuer::start(), Tool::start());
    let (Some(database), Some(vault), Some(witness), true) =
        (postgres(), Vault::start(&peers), Witness::start(&peers, "witness"), has_tss())
    else {
        return;
    };
    let ((_machine, tcti), url) =
        (vendors_tpm(&peers), format!("https://127.0.0.1:{}", free_port()));
    vault.transit_key(&folder, &["encrypt", "decrypt"]);
    for (file, content) in
        [("database.url", &database), ("issuer-ca.pem", &issuer.ca), ("witness.key", &witness.key)]
    {
        folder.write(file, content);
    }
    folder.write("tpm-vendor.pem", peers.read("vendor.pem"));
    let places = [
        ("https://broker.example.com:8443", &url),
        ("https://vault.example.com:8200", &vault.url),
        ("https://id.example.com", &issuer.url),
        ("https://witness.example.com", &witness.url),
        ("https://payments.example.com", &tool.url),
    ];
    let guide = include_str!("../docs/guides/production.md").replace("\\\n", "");
    let guide = places.iter().fold(guide, |text, (example, own)| text.replace(example, own));
    let block = |rest: &str| {
        let mut lines = rest.lines().take_while(|it| *it != "```").map(str::to_owned);
        (lines.next().unwrap(), lines.collect::<Vec<_>>())
    };
    let blocks: Vec<_> = guide.split("```sh\n").skip(1).map(block).collect();
    assert!(blocks.iter().flat_map(|it| &it.1).all(|line| !line.contains("example.com")));
    let mut reader =
        Reader { blocks: blocks.into_iter(), servers: Vec::new(), url, issuer, folder };

    reader.follow("broker's machine", "");
    assert!(reader.folder.read("broker.toml").contains("environment = \"production\""));
    let [init, profile] = reader.next("runtime's machine", "").try_into().unwrap();
    reader.run(&init, 0);
    reader.folder.append("runtime.toml", &format!("tcti = '{tcti}'"));
    reader.run(&profile, 0);
    reader.follow("admin", "ADMIN");
    witness.trust(&reader.folder.read("log.key"));
    reader.follow("runtime's machine", "");

    reader.folder.write(POLICIES, reader.folder.read(POLICIES).replace("1000 ", "2000 "));
    let apply = reader.next("pipeline", "PIPELINE").remove(0);
    let proposed = reader.run(&apply, 3);
    let id = proposed.split_once("changes show ").unwrap().1.split('`').next().unwrap();
    assert!(reader.run(&format!("surety changes approve {id}"), 1).contains("missing_role"));
    let user = reader.issuer.token(json!({"sub": "USER"}));
    reader
        .folder
        .refund("pay_0", 1500, &format!("--token {user}"))
        .ends("waiting", "approval_required");

    let review = reader.next("reviewer", "REVIEWER");
    let shown: String =
        review.iter().map(|line| reader.run(&line.replace("CHANGE", id), 0)).collect();
    assert!(shown.contains("+when { context.totals.refunded <= 2000 };"), "{shown}");
    reader.follow("user", "USER");
    assert_eq!(tool.refunds("pay_1")[0].claims()["attestation"]["host_trusted"], true);

    // The broker asks again every ten seconds, after the witness has refused a log that it did not know yet.
    let audit = reader.next("auditor", "AUDITOR");
    let is_cosigned = || {
        reader.folder.surety("audit export --out ledger --force").exit == 0
            && reader.folder.read("ledger").contains("cosigned")
    };
    eventually("the witness", || is_cosigned().then_some(()));
    let verdict: String = audit.iter().map(|line| reader.run(line, 0)).collect();
    for words in [
        "ACCEPTED. ",
        "\"REVIEWER\" installed the project. They reviewed what \"PIPELINE\" had proposed.",
        "witness `witness` had seen",
    ] {
        assert!(verdict.contains(words), "{verdict}");
    }
    assert!(reader.blocks.next().is_none());
}
