//! One harness for each parser of what users and agents write. Each asserts what must hold of an input that is accepted.

use std::path::{Component, Path};
use std::sync::LazyLock;

use serde_json::{Value, json};
use surety_base::Digest;
use surety_base::settings::Source;
use surety_policy::{Agent, Rules, check_schema};
use surety_project::Project;
use surety_project::archive::{Entry, Listing, piece};
use surety_project::import::{Import, pattern};
use surety_project::manifest::Manifest;
use surety_protocol::api::bundle::{Bundle, PROJECT_FILE};
use surety_protocol::runtime::http::body::File;

const SERVICE: &str = "https://api.example";
const PROJECT: &str = r##"
services.api.url = "https://api.example"
schemas.any = """{"properties": {
  "id": {"type": "string"}, "n": {"type": "integer"}, "tags": {"type": "array", "items": {"type": "string"}},
  "meta": {"type": "object", "additionalProperties": {"type": "string"}}
}}"""
[capabilities]
chat = { service = "api", risk = "R1", model = { api = "openai", name = "m" } }
[capabilities.query]
service = "api"
risk = "R1"
resources = []
arguments."$ref" = "#/$defs/any"
http = { method = "GET", path = "/query/{id}", query = { n = "{n}", tags = "{tags}", meta = "{meta}" }, styles = { tags = "pipeDelimited", meta = "deepObject" } }
[capabilities.form]
service = "api"
risk = "R1"
resources = []
arguments."$ref" = "#/$defs/any"
http = { method = "POST", path = "/form", content_type = "application/x-www-form-urlencoded" }
[capabilities.multipart]
service = "api"
risk = "R1"
resources = []
arguments."$ref" = "#/$defs/any"
http = { method = "POST", path = "/multipart", content_type = "multipart/form-data" }
"##;
const OPENAPI: &str = r##"{"openapi":"3.0.3","servers":[{"url":"https://a.example/{v}","variables":{"v":{"default":"1"}}}],"paths":{"/a/{id}":{
"parameters":[{"name":"id","in":"path"},{"name":"q","in":"query","style":"form","explode":false,"schema":{"type":"array"}}],
"put":{"operationId":"x","requestBody":{"content":{"multipart/form-data":{"schema":{"allOf":[{"$ref":"#/components/schemas/A"}]}}}}}}},
"components":{"securitySchemes":{"k":{"type":"apiKey","in":"header","name":"K"}},"schemas":{"A":{"required":["id"],"properties":{
"id":{"type":"string","pattern":"^[\\w-.]{2}$","nullable":true},"f":{"format":"binary"},"a":{"oneOf":[{"$ref":"#/components/schemas/A"}]}}}}}}"##;

static RULES: LazyLock<(Rules, Agent)> = LazyLock::new(|| {
    let mut bundle = Bundle::default();
    bundle.insert(PROJECT_FILE, PROJECT);
    let manifest =
        "name = 'a'\ncomponent = 'a.wasm'\ncapabilities = ['query', 'form', 'multipart']";
    let manifest: Manifest = Source::new("agent.toml", manifest).parse().unwrap();
    (Rules::compile(&bundle).unwrap(), Agent::of(&manifest, Digest::of("")))
});

#[derive(Clone, Copy, Debug)]
pub enum TextTarget {
    OpenApi,
    Pattern,
    Fetch,
    ModelRequest,
    Listing,
}

impl TextTarget {
    pub const ALL: [(Self, &str); 5] = [
        (Self::OpenApi, "openapi"),
        (Self::Pattern, "pattern"),
        (Self::Fetch, "fetch"),
        (Self::ModelRequest, "model_request"),
        (Self::Listing, "listing"),
    ];

    pub fn check(self, bytes: &[u8]) {
        self.accepts(bytes);
    }

    pub(crate) fn accepts(self, bytes: &[u8]) -> bool {
        let text = &String::from_utf8_lossy(bytes);
        match self {
            Self::OpenApi => imports(text).is_some(),
            Self::Pattern => respells(text),
            Self::Fetch => fetches(text).is_some(),
            Self::ModelRequest => confines(text).is_some(),
            Self::Listing => stays_in_its_tree(bytes).is_some(),
        }
    }

    /// Inputs that it accepts.
    pub fn samples(self) -> Vec<Vec<u8>> {
        let part = |name: &str, value: &str| {
            format!("--B\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n{value}\r\n")
        };
        let multipart =
            [part("n", "5"), part("tags", "a"), part("tags", "b"), part("meta", r#"{"k":"v"}"#)]
                .concat();
        let texts = match self {
            Self::OpenApi => vec![OPENAPI.to_owned()],
            Self::Pattern => vec![r"^{[\w-.]+}\/(a|[^]){2,3}[a-z&&[]\p{L}\_$".to_owned()],
            Self::Fetch => vec![
                "GET /query/a%20b?n=5&tags=a|b+c&meta[k]=v%26\n\n".to_owned(),
                "POST /form\napplication/x-www-form-urlencoded\nn=5&tags[0]=a&tags[1]=b&meta%5Bk%5D=v+w&id=%C3%A9".to_owned(),
                format!("POST /multipart\nmultipart/form-data; boundary=B\n{multipart}--B--\r\n"),
            ],
            Self::ModelRequest => vec![
                r#"{"messages":[{"content":"a"}],"max_tokens":9000,"stream":true,"thinking":{"budget_tokens":2000},"seed":9223372036854775807}"#.to_owned(),
                r#"{"surety":{"endpoint":"responses"},"input":[{"type":"reasoning","id":"r"},{"role":"user","id":"m","content":"a"},{"type":"reasoning","content":[{}]}],"store":true}"#.to_owned(),
            ],
            Self::Listing => vec![
                r#"{"entries":{"a":"folder","a/b":{"link":"/"},"a/c":"folder","a/c/.d":"folder","a/c/..e":{"link":".."},"ab":"folder","ab/b":"folder"},"pieces":[]}"#.to_owned(),
            ],
        };
        texts.into_iter().map(String::into_bytes).collect()
    }
}

/// What an import writes is a valid project, in which the same import finds no change.
fn imports(document: &str) -> Option<()> {
    let import = |before: &str| {
        let project = Project::parse(&Source::new(PROJECT_FILE, before)).unwrap();
        let import = Import {
            project: &project,
            service: &"api".parse().unwrap(),
            tools: &[],
            check_schema,
        };
        let mut settings = before.parse().unwrap();
        let report = import.merge(import.read_openapi(document, None).ok()?, &mut settings).ok()?;
        assert!(report.changed.is_empty() && report.gone.is_empty());
        project.schemas.values().for_each(|it| {
            check_schema(
                &surety_project::schema::Schema::new(it.clone(), project.schemas.clone())
                    .self_contained(0),
            )
            .unwrap()
        });
        Some(settings.to_string())
    };
    let written = import("")?;
    assert_eq!(import(&written).unwrap(), written);
    Some(())
}

fn respells(text: &str) -> bool {
    let respelled = pattern::respell(text);
    let is_usable = check_schema(&json!({"pattern": respelled})).is_ok();
    assert!(!is_usable || pattern::respell(&respelled) == respelled, "{text} became {respelled}");
    is_usable
}

/// The request that is sent for a guest's own means the same call. `text` has the request line, the content type and the body.
fn fetches(text: &str) -> Option<()> {
    let (rules, agent) = &*RULES;
    let read = |method: &str, target: &str, content_type: &str, body: File| {
        let headers = json!({"content-type": content_type});
        let fetch = json!({"method": method, "url": format!("{SERVICE}{target}"), "headers": headers, "body": body.content, "encoding": body.encoding});
        rules.fetched(agent, &fetch.to_string())
    };
    let mut lines = text.splitn(3, '\n');
    let ((method, target), content_type) = (lines.next()?.split_once(' ')?, lines.next()?);
    let action = read(method, target, content_type, File::holding(lines.next()?.into())).ok()?;
    let http = rules.project().capabilities.get(&action.capability).unwrap().http().unwrap();
    let sent = http.render(&action.arguments).unwrap();
    let (content_type, bytes) = sent.body.map(|it| (it.content_type, it.bytes)).unwrap_or_default();
    let again =
        read(method, &format!("{}?{}", sent.path, sent.query), &content_type, File::holding(bytes));
    assert_eq!(again.unwrap().arguments.value(), action.arguments.value());
    Some(())
}

/// A receipt's reader confines the recorded request again, and must get the same.
fn confines(request: &str) -> Option<()> {
    let rules = &RULES.0;
    let action = rules.action("chat", request).ok()?;
    assert_eq!(rules.action("chat", action.arguments.text()).unwrap().digest, action.digest);
    assert_eq!(action.arguments.value().get("model"), Some(&Value::from("m")));
    Some(())
}

/// Unpacked in order, each entry goes into a folder that the listing has made, and never through a link.
fn stays_in_its_tree(plain: &[u8]) -> Option<()> {
    let listing = Listing::open(Digest::of(plain), &piece::compress(plain).unwrap()).ok()?;
    let mut folders = vec![Path::new("")];
    for (text, entry) in &listing.entries {
        let path = Path::new(text);
        let names = path.components().filter(|it| matches!(it, Component::Normal(_))).count();
        assert_eq!(names, text.split('/').count(), "{text}");
        assert!(folders.contains(&path.parent().unwrap()), "{text}");
        folders.extend((*entry == Entry::Folder).then_some(path));
    }
    Some(())
}
