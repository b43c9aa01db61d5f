//! One operation, as a capability's `http` table and its arguments.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};
use surety_base::Name;
use surety_protocol::runtime::http::Method;

use super::document::text_at;
use super::route::Route;
use super::schemas::Schemas;
use super::security::Supplied;
use crate::import::{Offered, Request, names};

pub(super) struct Operation<'a> {
    pub(super) name: String,
    pub(super) method: &'a str,
    pub(super) path: &'a str,
    /// The path's item, which has what its operations share.
    pub(super) item: &'a Value,
    pub(super) own: &'a Value,
}

/// An operation's request, while its parameters and its body are read.
pub(super) struct RequestDraft<'s, 'a> {
    pub(super) schemas: &'s mut Schemas<'a>,
    pub(super) route: Route,
    pub(super) headers: Map<String, Value>,
    pub(super) body: Option<Value>,
    pub(super) content_type: Option<String>,
    pub(super) styles: Map<String, Value>,
    properties: Map<String, Value>,
    required: Vec<String>,
}

impl<'a> Operation<'a> {
    pub(super) fn offer(
        &self,
        service: Name,
        supplied: &Supplied,
        schemas: &mut Schemas<'a>,
    ) -> Result<Offered, String> {
        let method = self.method.to_ascii_uppercase();
        let has_body = serde_json::from_value(json!(method))
            .map(Method::usually_has_a_body)
            .map_err(|_| format!("Surety does not send the method {method}"))?;
        schemas.losses.clear();
        let (headers, body, content_type, styles, properties, required) = Default::default();
        let route = Route::parse(self.path);
        let mut draft = RequestDraft {
            schemas,
            route,
            headers,
            body,
            content_type,
            styles,

            properties,
            required,
        };
        draft.read_parameters(self, supplied)?;
        if let Some(body) = self.own.get("requestBody") {
            draft.read_body(body, supplied)?;
        }
        let filled = |table: &Map<String, Value>| Some(table.clone()).filter(|it| !it.is_empty());
        let http = json!({
            "method": method,
            "path": draft.route.path(),
            "query": filled(&draft.route.query),
            "headers": filled(&draft.headers),
            // Without the list, such a method would send every argument.
            "body": draft.body.or(has_body.then(|| json!([]))),
            "content_type": draft.content_type,
            "styles": filled(&draft.styles),
        });
        let mut seen = BTreeSet::new();
        let texts =
            ["/summary", "/description"].into_iter().filter_map(|key| text_at(self.own, key));
        let description: Vec<_> = texts.filter(|it| !it.is_empty() && seen.insert(*it)).collect();
        let mut losses = std::mem::take(&mut draft.schemas.losses);
        losses.sort();
        losses.dedup();
        let resource = draft.route.resource(|argument| !draft.styles.contains_key(argument));
        Ok(Offered {
            short_name: names::without_route(&self.name, self.path, self.method).to_owned(),
            name: self.name.clone(),
            description: Some(description.join("\n")).filter(|it| !it.is_empty()),
            request: Request::Http(without_nulls(http)),
            arguments: json!({"type": "object", "required": draft.required, "additionalProperties": false, "properties": draft.properties}),
            only_reads: matches!(method.as_str(), "GET" | "HEAD" | "OPTIONS"),
            resources: resource.map(|it| format!("{service}/{it}")).into_iter().collect(),
            service,
            scopes: Vec::new(),
            losses,
        })
    }
}

impl RequestDraft<'_, '_> {
    /// Returns the name of the argument, which is `name` where that can be.
    pub(super) fn add_argument(
        &mut self,
        name: &str,
        place: &str,
        schema: Value,
        is_required: bool,
    ) -> String {
        let argument = names::for_an_argument(name, place, &self.properties);
        self.properties.insert(argument.clone(), schema);
        self.required.extend(is_required.then(|| argument.clone()));
        argument
    }

    pub(super) fn lose_token(&mut self, name: &str) {
        self.lose(format!("`{name}` is left to the service's credential"));
    }

    pub(super) fn lose(&mut self, loss: String) {
        self.schemas.losses.push(loss);
    }
}

fn without_nulls(mut table: Value) -> Value {
    table.as_object_mut().into_iter().for_each(|it| it.retain(|_, value| !value.is_null()));
    table
}
