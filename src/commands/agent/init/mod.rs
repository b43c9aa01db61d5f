//! `surety agent init`: a manifest for a program that exists already.

mod pyproject;

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Value, json};
use surety_base::AgentName;
use surety_base::settings::file::{read_json, read_text};
use surety_cli::failure::Result;
use surety_cli::files::{write_public, wrong};
use surety_cli::output::{Output, notice};
use surety_project::manifest::MANIFEST_FILE;
use surety_project::overrides::quoted;

use self::pyproject::{EntryPoint, Pyproject};

const REQUIREMENTS: &str = "requirements.txt";
const PACKAGE: &str = "package.json";
const USUAL_NAMES: [&str; 5] = ["agent", "main", "__main__", "app", "index"];
const NODE_ENDINGS: [&str; 3] = [".js", ".mjs", ".cjs"];
const IMAGE_ENDINGS: [&str; 4] = [".tar", ".tar.gz", ".tgz", ".tar.zst"];
/// The sandbox has placeholders for these.
const KNOWN_KEYS: [&str; 2] = ["OPENAI_API_KEY", "ANTHROPIC_API_KEY"];

struct Program<'a> {
    folder: &'a Path,
    /// The files at the top of the folder, in order.
    names: BTreeSet<String>,
}

pub(super) fn execute(dir: &Path, output: Output) -> Result<()> {
    let (folder, path) = (dir.canonicalize().map_err(wrong(dir))?, dir.join(MANIFEST_FILE));
    if path.exists() {
        return Err(wrong(&path)("this agent has a manifest already: edit it, or delete it"));
    }
    let entries = folder.read_dir().map_err(wrong(dir))?.flatten().filter(|it| it.path().is_file());
    let program = Program {
        folder: dir,
        names: entries.filter_map(|it| it.file_name().into_string().ok()).collect(),
    };
    let (name, process) = (name_of(&folder), program.settings()?);
    let env: String =
        program.keys().iter().map(|it| format!("env.{it} = \"surety-placeholder\"\n")).collect();
    let env = if env.is_empty() {
        env
    } else {
        format!(
            "# The real keys stay in the broker, which adds them to each allowed request.\n{env}"
        )
    };
    let declare = "# Each request that the program makes must fit one of these. `surety dev` prints those that are missing.";
    write_public(
        &path,
        format!(
            "format = 1\nname = \"{name}\"\n{declare}\ncapabilities = []\n\n[process]\n{process}{env}"
        ),
    )?;
    if program.names.contains(".env") {
        notice(
            "The agent does not get `.env`. Put its settings in the manifest's `env`, with a placeholder for each key.",
        );
    }
    output.result(&json!({"agent": name, "manifest": path.to_string_lossy()}), || {
        format!(
            "Wrote {}. Check its `command`, and list its `capabilities`.\n\
             Next: keep the folder in a project's `agents` folder, list `{name}` in a purpose's `agents`, and run `surety dev`.",
            path.display()
        )
    });
    Ok(())
}

impl Program<'_> {
    /// The lines of `[process]`.
    fn settings(&self) -> Result<String> {
        let (node, images) = (self.node_script()?, self.ending_in(&IMAGE_ENDINGS));
        let python = self.python_start(node.is_some() || !images.is_empty())?;
        let command = match (&python, &node, images.as_slice()) {
            (Some(start), ..) => start
                .arguments
                .iter()
                .fold(quoted("python"), |all, it| format!("{all}, {}", quoted(it))),
            (_, Some(script), _) => format!("\"node\", {}", quoted(script)),
            (None, None, [image]) => return Ok(format!("image = {}\n", quoted(image))),
            _ => {
                let fix = "name its script `agent.py` or `agent.js`, or write `agent.toml` by hand, with `[process]`";
                return Err(wrong(self.folder)(format!(
                    "it is not clear which program here is the agent: {fix}"
                )));
            }
        };
        if python.is_some() && !self.names.contains(REQUIREMENTS) {
            let requirements = Pyproject::read(self.folder)?.requirements();
            write_public(&self.folder.join(REQUIREMENTS), requirements)?;
            notice(&format!(
                "Wrote {REQUIREMENTS}. The agent gets the packages that it lists, and no others."
            ));
        } else if python.is_none() && !self.names.contains(PACKAGE) {
            write_public(&self.folder.join(PACKAGE), "{}\n")?;
        }
        let files = [("python", REQUIREMENTS), ("node", PACKAGE)]
            .into_iter()
            .filter(|(_, file)| self.folder.join(file).exists());
        let files: String = files.map(|(key, file)| format!("{key} = \"{file}\"\n")).collect();
        let is_in_src = python.is_some_and(|it| it.is_in_src);
        let path = if is_in_src { "env.PYTHONPATH = \"src\"\n" } else { "" };
        Ok(format!("command = [{command}]\n{files}{path}"))
    }

    /// Beside a Node script or an image, a Python package is taken for one of its tools.
    fn python_start(&self, has_another_program: bool) -> Result<Option<EntryPoint>> {
        let mut scripts = self.ending_in(&[".py"]);
        if scripts.len() > 1 {
            scripts.retain(|it| self.text(it).contains("__main__") && !it.starts_with("test_"));
        }
        let start = |script| EntryPoint { arguments: vec![script], is_in_src: false };
        let (usual, lone) = (self.usual(&[".py"]).map(start), only(scripts).map(start));
        if usual.is_some() || has_another_program {
            return Ok(usual.or(lone));
        }
        let pyproject = Pyproject::read(self.folder)?;
        Ok(pyproject.console_script().or(lone).or_else(|| pyproject.main_module()))
    }

    fn node_script(&self) -> Result<Option<String>> {
        let package: Value = read_json(&self.folder.join(PACKAGE))?.unwrap_or_default();
        let text = |pointer| package.pointer(pointer).and_then(Value::as_str);
        let named = [text("/scripts/start").and_then(|it| it.strip_prefix("node ")), text("/main")];
        let named = named.into_iter().flatten().find(|it| self.folder.join(it).is_file());
        Ok(named
            .map(str::to_owned)
            .or(self.usual(&NODE_ENDINGS))
            .or(only(self.ending_in(&NODE_ENDINGS))))
    }

    /// The variables that its scripts seem to read a key from.
    fn keys(&self) -> BTreeSet<String> {
        let texts: Vec<_> = self
            .ending_in(&[".py", ".js", ".mjs", ".cjs"])
            .iter()
            .map(|it| self.text(it))
            .collect();
        let reads = ["environ[", "environ.get(", "getenv(", "process.env.", "process.env["]
            .iter()
            .flat_map(|it| texts.iter().flat_map(move |text| text.split(it).skip(1)));
        let names = reads.filter_map(|rest| {
            rest.trim_start_matches(['"', '\''])
                .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
                .next()
        });
        let is_a_key = |name: &&str| {
            ["_KEY", "_TOKEN", "_SECRET"].iter().any(|it| name.ends_with(it))
                && !KNOWN_KEYS.contains(name)
        };
        names.filter(is_a_key).map(str::to_owned).collect()
    }

    fn usual(&self, endings: &[&str]) -> Option<String> {
        let mut usual = USUAL_NAMES
            .iter()
            .flat_map(|name| endings.iter().map(move |ending| format!("{name}{ending}")));
        usual.find(|it| self.names.contains(it))
    }

    fn ending_in(&self, endings: &[&str]) -> Vec<String> {
        self.names
            .iter()
            .filter(|name| !name.starts_with('.') && endings.iter().any(|it| name.ends_with(it)))
            .cloned()
            .collect()
    }

    fn text(&self, name: &str) -> String {
        read_text(&self.folder.join(name)).unwrap_or_default()
    }
}

fn only<T>(mut all: Vec<T>) -> Option<T> {
    all.pop().filter(|_| all.is_empty())
}

fn name_of(folder: &Path) -> String {
    let own = folder.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let words: Vec<_> = own
        .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .filter(|it| !it.is_empty())
        .collect();
    Some(words.join("-")).filter(|it| it.parse::<AgentName>().is_ok()).unwrap_or("agent".to_owned())
}
