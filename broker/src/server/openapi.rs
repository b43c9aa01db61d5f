//! The supported routes, which describe themselves: each handler's types give its part of the OpenAPI document.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::handler::Handler;
use axum::response::Response;
use axum::routing::{MethodFilter, get, on};
use axum::{Json, Router};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};
use surety_base::ErrorBody;
use surety_protocol::routes;

use super::extract::{
    Attested, Body, Confidential, Exact, FeedReader, Id, OptionalBody, Parameters,
};
use crate::Broker;
use crate::failure::Result;
use crate::identity::service_keys::KnownService;
use crate::identity::users::SignedIn;

pub(super) struct Api {
    router: Router<Arc<Broker>>,
    paths: Map<String, Value>,
    schemas: SchemaGenerator,
}

#[derive(Default)]
pub(super) struct Operation {
    parameters: Vec<Value>,
    security: Vec<Value>,
    body: Option<Value>,
    is_body_optional: bool,
    reply: Option<Value>,
}

/// An extractor or a reply.
pub(super) trait Part {
    fn describe(_: &mut Operation, _: &mut SchemaGenerator) {}
}

pub(super) trait Signature<Parts> {
    fn describe(operation: &mut Operation, schemas: &mut SchemaGenerator);
}

macro_rules! methods {
    ($($name:ident = $filter:ident),*) => {$(
        pub(super) fn $name<H, T: 'static, Parts>(self, path: &str, summary: &str, handler: H) -> Self
        where
            H: Handler<T, Arc<Broker>> + Signature<Parts>,
        {
            let mut api = self.described(stringify!($name), path, summary, <H as Signature<Parts>>::describe);
            api.router = api.router.route(path, on(MethodFilter::$filter, handler));
            api
        }
    )*};
}

impl Api {
    pub(super) fn new() -> Self {
        let settings = SchemaSettings::draft2020_12()
            .with(|it| it.definitions_path = "/components/schemas".into());
        Self { router: Router::new(), paths: Map::new(), schemas: settings.into_generator() }
    }

    methods!(get = GET, post = POST, put = PUT, delete = DELETE);

    fn described(
        mut self,
        method: &str,
        path: &str,
        summary: &str,
        describe: fn(&mut Operation, &mut SchemaGenerator),
    ) -> Self {
        let mut operation = Operation::default();
        describe(&mut operation, &mut self.schemas);
        let Operation { parameters, security, body, is_body_optional, reply } = operation;
        let content = |schema: Option<Value>| {
            schema.map_or(json!({}), |schema| json!({"application/json": {"schema": schema}}))
        };
        let refusal = content(Some(self.schemas.subschema_for::<ErrorBody>().into()));
        let words = path
            .split(|c: char| !c.is_ascii_alphanumeric())
            .filter(|word| !word.is_empty() && *word != "v1");
        let mut whole = json!({
            "operationId": words.fold(method.to_owned(), |name, word| format!("{name}_{word}")),
            "summary": summary, "parameters": parameters, "security": security,
            "responses": {"200": {"description": "Done", "content": content(reply)}, "default": {"description": "Refused", "content": refusal}},
        });
        if let Some((whole, body)) = whole.as_object_mut().zip(body) {
            whole.insert(
                "requestBody".to_owned(),
                json!({"required": !is_body_optional, "content": content(Some(body))}),
            );
        }
        self.paths
            .entry(path)
            .or_insert(json!({}))
            .as_object_mut()
            .map(|item| item.insert(method.to_owned(), whole));
        self
    }

    pub(super) fn finish(mut self) -> Router<Arc<Broker>> {
        let bearer =
            |description| json!({"type": "http", "scheme": "bearer", "description": description});
        let document = json!({
            "openapi": "3.1.0",
            "info": {"title": "Surety", "version": env!("CARGO_PKG_VERSION"), "description": "Later releases may add fields, statuses and codes."},
            "paths": self.paths,
            "components": {
                "schemas": self.schemas.take_definitions(true),
                "securitySchemes": {
                    "user": bearer("A token from your identity provider"),
                    "service": bearer("A key from `surety secrets service-key`"),
                    "workload": {"type": "mutualTLS"},
                },
            },
        });
        self.router.route(routes::OPENAPI, get(Json(document)))
    }
}

macro_rules! signatures {
    ($(($($part:ident),*))*) => {$(
        impl<F: FnOnce($($part),*) -> Reply, Reply: Future<Output: Part>, $($part: Part),*> Signature<($($part,)*)> for F {
            fn describe(operation: &mut Operation, schemas: &mut SchemaGenerator) {
                $($part::describe(operation, schemas);)*
                Reply::Output::describe(operation, schemas);
            }
        }
    )*};
}
signatures!(()(A)(A, B)(A, B, C)(A, B, C, D)(A, B, C, D, E));

macro_rules! parts {
    ($([$($generics:tt)*] $type:ty => |$operation:ident, $schemas:pat_param| $body:expr;)*) => {$(
        impl<$($generics)*> Part for $type {
            fn describe($operation: &mut Operation, $schemas: &mut SchemaGenerator) {
                $body
            }
        }
    )*};
}

parts! {
    [] SignedIn => |it, _| it.security.push(json!({"user": []}));
    [] KnownService => |it, _| it.security.push(json!({"service": []}));
    [] Attested => |it, _| it.security.push(json!({"workload": []}));
    [] FeedReader => |it, _| it.security.extend([json!({"user": []}), json!({"service": []})]);
    [T: Part] Result<T> => |it, schemas| T::describe(it, schemas);
    [T: JsonSchema] Json<T> => |it, schemas| it.reply = Some(schemas.subschema_for::<T>().into());
    [T: JsonSchema] Exact<T> => |it, schemas| it.body = Some(schemas.subschema_for::<T>().into());
    [T: JsonSchema] OptionalBody<T> => |it, schemas| {
        Exact::<T>::describe(it, schemas);
        it.is_body_optional = true;
    };
    [T: JsonSchema] Confidential<T> => |it, schemas| Exact::<T>::describe(it, schemas);
    [T: JsonSchema, const MIB: usize] Body<T, MIB> => |it, schemas| Exact::<T>::describe(it, schemas);
    [T: JsonSchema] Id<T> => |it, schemas| it.parameters.push(json!({"name": "id", "in": "path", "required": true, "schema": schemas.subschema_for::<T>()}));
    [T: JsonSchema] Parameters<T> => |it, schemas| {
        let whole = T::json_schema(schemas);
        let members = whole.get("properties").and_then(Value::as_object).into_iter().flatten();
        it.parameters.extend(members.map(|(name, schema)| json!({"name": name, "in": "query", "schema": schema})));
    };
}

impl Part for State<Arc<Broker>> {}
impl Part for Request {}
impl Part for Response {}
impl Part for Vec<u8> {}
