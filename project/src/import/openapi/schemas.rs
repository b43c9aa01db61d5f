//! OpenAPI's schemas as JSON Schemas. What the document names once is written once, among the project's `[schemas]`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};
use surety_base::Name;

use super::document::{Document, is_set, items, members, reference_of, text_at};
use super::keywords::{UNCHECKED, allow_null, plain_keywords};
use crate::import::pattern::Patterns;
use crate::import::{SchemaCheck, names};
use crate::schema::{DEFINITION_PREFIX, SharedSchemas};

/// A schema that several operations have is repeated in each while it is this small.
const MAX_REPEATED_BYTES: usize = 400;
const NESTING: [&str; 10] = [
    "$ref",
    "allOf",
    "anyOf",
    "oneOf",
    "items",
    "properties",
    "additionalProperties",
    "patternProperties",
    "prefixItems",
    "unevaluatedProperties",
];

pub(super) struct Schemas<'a> {
    pub(super) document: &'a Document,
    prefix: String,
    patterns: Patterns,
    /// What stands for the schema at each place in the document that has been asked for.
    stand_ins: BTreeMap<String, Value>,
    /// Those that have a name, and are yet to be converted.
    pending: Vec<(String, &'a Value)>,
    shared: SharedSchemas,
    shared_losses: BTreeMap<String, Vec<String>>,
    /// Those of the conversion under way.
    pub(super) losses: Vec<String>,
}

impl<'a> Schemas<'a> {
    pub(super) fn new(document: &'a Document, service: &Name, check: SchemaCheck) -> Self {
        let (stand_ins, pending, shared, shared_losses, losses) = Default::default();
        let (prefix, patterns) = (format!("{service}."), Patterns::new(check));
        Self { document, prefix, patterns, stand_ins, pending, shared, shared_losses, losses }
    }

    /// The shared schemas, and what each lost. They are converted in a loop, since a chain of references can be long.
    pub(super) fn finish(mut self) -> (SharedSchemas, BTreeMap<String, Vec<String>>) {
        while let Some((name, schema)) = self.pending.pop() {
            let converted = self.convert(schema);
            self.shared_losses.insert(name.clone(), std::mem::take(&mut self.losses));
            self.shared.insert(name, converted);
        }
        (self.shared, self.shared_losses)
    }

    /// The schema of an argument. With an `origin`, other operations may have it too.
    pub(super) fn argument(
        &mut self,
        schema: &'a Value,
        description: Option<&Value>,
        origin: Option<String>,
    ) -> Value {
        if let Some(known) = origin.as_ref().and_then(|it| self.stand_ins.get(it)) {
            return known.clone();
        }
        let before = self.losses.len();
        let mut converted = self.convert(schema);
        if let Some((keywords, text)) =
            converted.as_object_mut().zip(description.filter(|it| it.is_string()))
        {
            keywords.insert("description".to_owned(), text.clone());
        }
        let Some(origin) = origin.filter(|_| converted.to_string().len() > MAX_REPEATED_BYTES)
        else {
            return converted;
        };
        let name = self.name_of(&origin);
        self.shared_losses.insert(name.clone(), self.losses.split_off(before));
        self.shared.insert(name.clone(), converted);
        self.stand_ins.entry(origin).or_insert(reference_to(&name)).clone()
    }

    pub(super) fn convert(&mut self, schema: &'a Value) -> Value {
        self.convert_within(schema, &BTreeSet::new())
    }

    /// `read_only` are the members that the schema's siblings in an `allOf` keep for the server.
    fn convert_within(&mut self, schema: &'a Value, read_only: &BTreeSet<&'a str>) -> Value {
        let Some(keywords) = schema.as_object() else { return json!({}) };
        let mut converted = plain_keywords(keywords);
        if keywords.contains_key("enum") && !converted.contains_key("enum") {
            self.losses.push("an `enum` that does not fit its `type` is not checked".to_owned());
        }
        let unchecked = UNCHECKED.iter().filter(|it| keywords.contains_key(**it));
        self.losses.extend(unchecked.map(|it| format!("a constraint in `{it}` is not checked")));
        match text_at(schema, "/pattern").map(|it| self.patterns.usable(it)) {
            Some(Ok(pattern)) => drop(converted.insert("pattern".to_owned(), pattern.into())),
            Some(Err(loss)) => self.losses.push(loss),
            None => {}
        }
        let mut read_only = read_only.clone();
        if ["required", "allOf"].iter().any(|it| keywords.contains_key(*it)) {
            let parts = self.document.parts(schema, None).into_iter().filter(|it| !it.is_optional);
            let listed = parts.flat_map(|it| members(it.schema.get("properties")));
            read_only.extend(
                listed.filter(|it| self.document.is_read_only(it.1)).map(|it| it.0.as_str()),
            );
        }
        self.convert_members(schema, &read_only, &mut converted);
        for keyword in ["prefixItems", "items"] {
            match keywords.get(keyword) {
                Some(Value::Bool(false)) if keyword == "items" => {
                    drop(converted.insert("items".to_owned(), false.into()))
                }
                Some(Value::Array(tuple)) if !tuple.is_empty() => {
                    converted.insert(
                        "prefixItems".to_owned(),
                        tuple.iter().map(|it| self.convert(it)).collect(),
                    );
                }
                Some(each @ Value::Object(_)) => {
                    drop(converted.insert("items".to_owned(), self.convert(each)))
                }
                _ => {}
            }
        }
        let mut all: Vec<_> =
            items(keywords.get("allOf")).map(|it| self.convert_within(it, &read_only)).collect();
        all.extend(reference_of(schema).map(|it| self.stand_in(it)));
        // Real files' alternatives overlap, so that `oneOf` would refuse what their servers take.
        for keyword in ["anyOf", "oneOf"] {
            let lists_members = converted.contains_key("properties");
            let each = items(keywords.get(keyword)).map(|it| self.convert_within(it, &read_only));
            let alternatives: Vec<_> =
                each.map(|it| if lists_members { it } else { kept_open(it) }).collect();
            all.extend((!alternatives.is_empty()).then(|| json!({"anyOf": alternatives})));
        }
        let converted = combined(converted, all);
        if is_set(schema, "nullable") || is_set(schema, "x-nullable") {
            allow_null(converted)
        } else {
            converted
        }
    }

    fn convert_members(
        &mut self,
        schema: &'a Value,
        read_only: &BTreeSet<&str>,
        into: &mut Map<String, Value>,
    ) {
        let document = self.document;
        let listed = members(schema.get("properties"));
        let lists_any = listed.clone().next().is_some();
        let sent = listed.filter(|(_, member)| !document.is_read_only(member));
        let mut properties: Map<_, _> =
            sent.map(|(name, it)| (name.clone(), self.convert(it))).collect();
        let mut seen = BTreeSet::new();
        let required = items(schema.get("required")).filter_map(Value::as_str);
        let required: Vec<_> =
            required.filter(|it| !read_only.contains(it) && seen.insert(*it)).collect();
        if lists_any {
            // Surety refuses a member that no schema lists.
            for name in &required {
                properties.entry(*name).or_insert(json!({}));
            }
            into.insert("properties".to_owned(), properties.into());
        }
        if !required.is_empty() {
            into.insert("required".to_owned(), required.into());
        }
        let by_pattern = members(schema.get("patternProperties")).next().is_some();
        let others = match schema
            .get("additionalProperties")
            .or(schema.get("unevaluatedProperties").filter(|it| **it != false))
        {
            _ if by_pattern => {
                self.losses.push("a constraint in `patternProperties` is not checked".to_owned());
                Value::Bool(true)
            }
            Some(each @ Value::Object(_)) => self.convert(each),
            // Listing members closes it anyway. Said here, it would also refuse those of the other parts of an `allOf`.
            Some(Value::Bool(false)) if lists_any || schema.get("allOf").is_some() => return,
            Some(Value::Bool(is_open)) => Value::Bool(*is_open),
            _ => return,
        };
        into.insert("additionalProperties".to_owned(), others);
    }

    /// A small schema of a plain value itself, and a reference to any other.
    fn stand_in(&mut self, reference: &str) -> Value {
        if let Some(known) = self.stand_ins.get(reference) {
            return known.clone();
        }
        let target = match self.document.resolve(reference) {
            Ok(target) => target,
            Err(why) => {
                self.losses.push(format!("a value is not checked, since {why}"));
                return json!({});
            }
        };
        if NESTING.iter().all(|keyword| target.get(keyword).is_none()) {
            return self.argument(target, None, Some(reference.to_owned()));
        }
        let name = self.name_of(reference);
        self.pending.push((name.clone(), target));
        self.stand_ins.entry(reference.to_owned()).or_insert(reference_to(&name)).clone()
    }

    fn name_of(&self, origin: &str) -> String {
        let own =
            origin.strip_prefix("#/components/schemas/").map(|it| format!("{}{it}", self.prefix));
        let last = origin.rsplit('/').next().unwrap_or_default();
        own.filter(|it| it.parse::<Name>().is_ok())
            .unwrap_or_else(|| names::hashed(&self.prefix, last, origin))
    }
}

fn reference_to(name: &str) -> Value {
    json!({"$ref": format!("{DEFINITION_PREFIX}{name}")})
}

/// An alternative that takes any object. Beside one that lists its members, it has to say so.
fn kept_open(mut schema: Value) -> Value {
    if let Some(keywords) = schema.as_object_mut()
        && keywords.get("type").is_some_and(|it| it == "object")
        && NESTING.iter().all(|it| !keywords.contains_key(*it))
    {
        keywords.insert("additionalProperties".to_owned(), true.into());
    }
    schema
}

/// The keywords, for a value that must also meet `all`.
fn combined(mut keywords: Map<String, Value>, mut all: Vec<Value>) -> Value {
    let is_new = |key: &String| key == "description" || !keywords.contains_key(key);
    match all.as_mut_slice() {
        [] => {}
        [Value::Object(only)]
            if only.keys().all(is_new) && !only.contains_key("additionalProperties") =>
        {
            for (key, value) in std::mem::take(only) {
                keywords.entry(key).or_insert(value);
            }
        }
        _ => drop(keywords.insert("allOf".to_owned(), all.into())),
    }
    keywords.into()
}
