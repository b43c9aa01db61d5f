//! Which packages a system holds, for `agent diff`.

use std::collections::BTreeMap;

use serde_json::Value;
use surety_project::archive::tree::{Node, Tree};

/// By ecosystem and name, such as `python openai`. Several versions of one are listed together.
pub(super) fn installed_in(tree: &Tree) -> BTreeMap<String, String> {
    let mut packages = BTreeMap::<String, String>::new();
    for (path, node) in &tree.0 {
        let text = || match node {
            Node::File { content, .. } => String::from_utf8(content.read().ok()?).ok(),
            _ => None,
        };
        let of_debian = (path == "var/lib/dpkg/status").then(text).flatten().unwrap_or_default();
        let found = python(path)
            .into_iter()
            .chain(node_js(path, text))
            .chain(of_debian.split("\n\n").filter_map(debian));
        for (name, version) in found {
            packages
                .entry(name)
                .and_modify(|it| *it = format!("{it}, {version}"))
                .or_insert(version);
        }
    }
    packages
}

fn python(path: &str) -> Option<(String, String)> {
    let (name, version) =
        path.rsplit_once("-packages/")?.1.strip_suffix(".dist-info")?.split_once('-')?;
    (!name.contains('/'))
        .then(|| (format!("python {}", name.to_lowercase().replace('_', "-")), version.to_owned()))
}

fn node_js(path: &str, text: impl Fn() -> Option<String>) -> Option<(String, String)> {
    let name = path.rsplit_once("node_modules/")?.1.strip_suffix("/package.json")?;
    if name.matches('/').count() != usize::from(name.starts_with('@')) {
        return None;
    }
    let package: Value = serde_json::from_str(&text()?).ok()?;
    Some((format!("node {name}"), package.get("version")?.as_str()?.to_owned()))
}

fn debian(stanza: &str) -> Option<(String, String)> {
    let field = |name: &str| stanza.lines().find_map(|line| line.strip_prefix(name));
    Some((format!("debian {}", field("Package: ")?), field("Version: ")?.to_owned()))
}
