use std::ops::Deref;

use serde_json::Value;
use surety_base::Carried;
use surety_client::{BrokerAddress, Client, Secret};
use surety_net::outbound;
use surety_protocol::api::secrets::{ConsentGiven, ConsentRequest};

use super::{Folder, Process, Tool, block_on, eventually, text};

/// `surety dev` on the folder's project, with a service that the test can watch.
pub(crate) struct Dev {
    pub(crate) process: Process,
    pub(crate) ready: Value,
    pub(crate) tool: Tool,
    pub(crate) folder: Folder,
}

impl Dev {
    pub(crate) fn start() -> Self {
        Self::with(Folder::new(), "")
    }

    pub(crate) fn with(folder: Folder, flags: &str) -> Self {
        Self::with_tool(folder, Tool::start(), flags)
    }

    pub(crate) fn with_tool(folder: Folder, tool: Tool, flags: &str) -> Self {
        let mut process = folder.serve(&format!(
            "dev project --no-reload --set services.payments.url={} {flags}",
            tool.url
        ));
        Self { ready: process.first_line(), process, tool, folder }
    }

    /// Kills it, and starts it again.
    pub(crate) fn restart(self) -> Self {
        let Self { process, tool, folder, .. } = self;
        drop(process);
        Self::with_tool(folder, tool, "")
    }

    /// The process that starts its sandboxes, which bubblewrap has started.
    pub(crate) fn launcher(&self) -> u32 {
        children(self.process.id()).into_iter().flat_map(children).next().unwrap()
    }

    /// The processes in its sandboxes, and those of bubblewrap around them.
    pub(crate) fn sandboxes(&self) -> Vec<u32> {
        let mut found = children(self.launcher());
        for index in 0.. {
            let Some(process) = found.get(index) else { break };
            found.extend(children(*process));
        }
        found
    }

    pub(crate) fn await_log(&self, words: &str) {
        eventually(words, || self.process.log().contains(words).then_some(()));
    }

    /// Installs the project as it is now, as an admin would.
    pub(crate) fn apply(&self, flags: &str) -> Value {
        let own = format!(
            "--profile .surety/simulated-dev.toml --set services.payments.url={}",
            self.tool.url
        );
        self.surety(&format!("broker apply project --as admin {own} {flags}")).succeeds()
    }

    pub(crate) fn entries(&self, kind: &str) -> Vec<Value> {
        self.ledger("--as auditor").into_iter().filter(|entry| entry["kind"] == kind).collect()
    }

    /// What the broker gives an auditor at `url`.
    pub(crate) fn fetch(&self, url: &str) -> Vec<u8> {
        let client =
            outbound::client(&url.parse().unwrap(), Some(&self.read(".surety/ca.pem"))).unwrap();
        let request = client.get(url).bearer_auth(text(&self.ready["tokens"]["auditor"]));
        block_on(async { request.send().await?.error_for_status()?.bytes().await }).unwrap().into()
    }

    /// The code of each alert, oldest first.
    pub(crate) fn alerts(&self) -> Vec<String> {
        let page = self.surety("alerts --as auditor").succeeds();
        page["alerts"]
            .as_array()
            .unwrap()
            .iter()
            .rev()
            .map(|alert| alert["code"].as_str().unwrap_or("none").to_owned())
            .collect()
    }

    pub(crate) fn leases(&self, flags: &str) -> Vec<Value> {
        self.surety(&format!("leases list --as auditor {flags}")).succeeds()["leases"]
            .as_array()
            .unwrap()
            .clone()
    }

    /// Connects the default user to a service whose provider takes any code.
    pub(crate) fn connect_at_once(&self, service: &str) {
        let (client, service) = (self.client("requester"), service.parse().unwrap());
        let request = ConsentRequest { port: 1, capabilities: [].into() };
        let consent = block_on(client.ask_consent(&service, &request)).unwrap();
        let given = ConsentGiven {
            ticket: consent.ticket,
            state: consent.state,
            code: Carried(Secret::new("any-code")),
        };
        block_on(client.connect(&service, &given)).unwrap();
    }

    pub(crate) fn await_no_leases(&self) {
        eventually("every lease to be revoked", || self.leases("").is_empty().then_some(()));
    }

    pub(crate) fn broker(&self) -> BrokerAddress {
        BrokerAddress::new(text(&self.ready["url"]), &self.read(".surety/ca.pem")).unwrap()
    }

    /// A client for tests that make more requests than they could start processes.
    pub(crate) fn client(&self, user: &str) -> Client {
        Client::new(&self.broker(), Secret::new(text(&self.ready["tokens"][user]))).unwrap()
    }

    #[track_caller]
    pub(crate) fn assert_nothing_was_granted(&self) {
        assert_eq!((self.entries("grant").len(), self.tool.requests().len()), (0, 0));
    }
}

impl Deref for Dev {
    type Target = Folder;

    fn deref(&self) -> &Folder {
        &self.folder
    }
}

pub(super) fn children(parent: u32) -> Vec<u32> {
    let is_child = |process: &u32| {
        std::fs::read_to_string(format!("/proc/{process}/status"))
            .is_ok_and(|it| it.contains(&format!("\nPPid:\t{parent}\n")))
    };
    let all = std::fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|it| it.file_name().to_str()?.parse().ok());
    all.filter(is_child).collect()
}
