//! Growing the refund example, and following its runs.

use serde_json::{Value, json};

use super::{Folder, Guest, Ran, copy_folder, eventually, text};

pub(crate) const SETTINGS: &str = "project/surety.toml";
pub(crate) const GATEWAY: &str = "project/agents/refund-gateway/agent.toml";
pub(crate) const POLICIES: &str = "project/policies/refunds.cedar";

pub(crate) fn refund_of(payment: &str, amount: u64) -> Value {
    json!({"payment_id": payment, "amount": amount, "currency": "USD"})
}

impl Folder {
    /// Adds settings to the purpose.
    pub(crate) fn purpose(&self, settings: &str) {
        let table = "[purposes.duplicate-charge]\n";
        self.replace(SETTINGS, table, &format!("{table}{settings}\n"));
    }

    /// Adds settings to a capability.
    pub(crate) fn amend(&self, capability: &str, settings: &str) {
        let table = format!("[capabilities.\"{capability}\"]\n");
        self.replace(SETTINGS, &table, &format!("{table}{settings}\n"));
    }

    /// A capability that the purpose lists and a policy permits. Without a schema it takes any arguments,
    /// and without `resources` it touches none.
    pub(crate) fn capability(&self, name: &str, settings: &str) {
        let schema = if settings.contains("arguments") { "" } else { "arguments = {}" };
        let resources = if settings.lines().any(|it| it.trim().starts_with("resources")) {
            ""
        } else {
            "resources = []"
        };
        self.append(
            SETTINGS,
            &format!("[capabilities.\"{name}\"]\nrisk = \"R1\"\n{schema}\n{resources}\n{settings}"),
        );
        self.permit(name);
    }

    /// Lists and permits an imported capability, and gives it an agent of its name.
    pub(crate) fn enable(&self, name: &str) {
        self.permit(name);
        self.agent(name, Guest::default().call_with_input(name));
    }

    fn permit(&self, name: &str) {
        self.replace(SETTINGS, "\ncapabilities = [", &format!("\ncapabilities = [\"{name}\", "));
        self.append(
            POLICIES,
            &format!("permit (principal, action == Action::\"{name}\", resource);"),
        );
    }

    /// An agent that the purpose lists, and that declares all of its capabilities. Calling this again replaces it.
    pub(crate) fn agent(&self, name: &str, guest: Guest) {
        self.write(&format!("project/agents/{name}/agent.wasm"), guest.build());
        self.list_agent(name, "component = \"agent.wasm\"");
    }

    /// Writes such an agent's manifest, which ends with `kind`.
    pub(super) fn list_agent(&self, name: &str, kind: &str) {
        let settings = self.read(SETTINGS);
        let capabilities =
            settings.lines().find(|line| line.starts_with("capabilities = [")).unwrap();
        self.write(
            &format!("project/agents/{name}/agent.toml"),
            format!("name = \"{name}\"\n{capabilities}\n{kind}\n"),
        );
        self.replace(SETTINGS, "\nagents = [", &format!("\nagents = [\"{name}\", "));
    }

    /// Runs an agent, with every payment unless `flags` name a resource.
    pub(crate) fn start(&self, agent: &str, flags: &str, input: &Value) -> Ran {
        let all = if flags.contains("--resource") { "" } else { "--resource payment/*" };
        self.surety_with(
            &format!("run {agent} --purpose duplicate-charge {all} {flags} --input"),
            &[&input.to_string()],
        )
    }

    pub(crate) fn show(&self, run: &str) -> Ran {
        self.surety(&format!("runs show {run}"))
    }

    pub(crate) fn end_of(&self, run: &str) -> Ran {
        self.surety(&format!("runs wait {run} --timeout 120"))
    }

    /// The run once it has ended, or waits for something else than it did in `earlier`.
    pub(crate) fn after(&self, earlier: &Ran) -> Ran {
        eventually("the run's next stop", || {
            let run = self.show(earlier.id());
            let waits_anew = run.exit == 3 && run.json["wait"]["id"] != earlier.json["wait"]["id"];
            (waits_anew || run.exit == 1 || run.json["status"] == "completed").then_some(run)
        })
    }

    /// Does `act` on the approval that `run` waits for.
    pub(crate) fn decide(&self, act: &str, run: &Ran, flags: &str) -> Ran {
        self.surety(&format!("approvals {act} {} {flags}", run.approval()))
    }
}

impl Ran {
    #[track_caller]
    pub(crate) fn approval(&self) -> &str {
        self.ends("waiting", "approval_required");
        text(&self.json["approval"])
    }

    /// What came of each of the agent's own calls: its code, or else its state.
    pub(crate) fn outcomes(&self) -> Vec<&str> {
        let calls =
            self.json["calls"].as_array().unwrap().iter().filter(|call| call["fact"].is_null());
        calls.map(|call| call["reason"]["code"].as_str().unwrap_or(text(&call["state"]))).collect()
    }

    /// Asserts why the agent's last call was denied: its code, then its layer and rule.
    #[track_caller]
    pub(crate) fn is_denied_by(&self, code: &str, layer: &str, rule: &str) {
        self.fails_its_call(code);
        let reason = &self.json["calls"].as_array().unwrap().last().unwrap()["reason"];
        assert_eq!((text(&reason["layer"]), text(&reason["rule"])), (layer, rule), "{reason}");
    }
}

impl Folder {
    pub(crate) fn service(&self, name: &str, url: &str, credential: &str) {
        self.append(
            SETTINGS,
            &format!("[services.{name}]\nurl = \"{url}\"\ncredential = {credential}"),
        );
    }

    /// A capability of the service that its name starts with, and an agent of that name which calls it with its input.
    pub(crate) fn action(&self, name: &str, settings: &str) {
        self.capability(
            name,
            &format!("service = \"{}\"\n{settings}", name.split('.').next().unwrap()),
        );
        self.agent(name, Guest::default().call_with_input(name));
    }

    pub(crate) fn set_secret(&self, flags: &str, value: &str) -> Ran {
        self.surety_reading(&format!("secrets set {flags}"), &[], value)
    }
}

impl Folder {
    /// A model `chat`, at `url` or else scripted, that the purpose lists and the gateway declares.
    pub(crate) fn model(&self, api: &str, url: Option<&str>, script: &str) {
        self.write("project/model.toml", script);
        let place = url.map_or("sample = 'scripted'\nscript = 'model.toml'".to_owned(), |url| {
            format!("url = '{url}'")
        });
        self.append(SETTINGS, &format!("[services.model]\n{place}\nclearance = 'confidential'\ncredential = {{ kind = 'api_key' }}"));
        self.capability("chat", &format!("service = 'model'\nmodel = {{ api = '{api}', name = 'the-model', max_output_tokens = 500 }}"));
        self.replace(GATEWAY, "capabilities = [", "capabilities = [\"chat\", ");
    }
}

impl Folder {
    /// With the sales example as its project.
    pub(crate) fn sales() -> Self {
        let folder = Self::new();
        std::fs::remove_dir_all(folder.path("project")).unwrap();
        copy_folder(
            &std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/sales"),
            &folder.path("project"),
        );
        folder
    }

    /// Gives that example's agent `notes` a task.
    pub(crate) fn notes(&self, task: &str, flags: &str) -> Ran {
        self.surety_with(
            &format!("run notes --purpose account-notes --resource account/* {flags} --input"),
            &[&json!(task).to_string()],
        )
    }
}
