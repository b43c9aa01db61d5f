//! Two checks against a JSON Schema that validation alone does not make.

use std::collections::HashMap;

use regex::Regex;
use serde_json::Value;
use surety_project::schema::{Schema, Shape};

/// The path of the first member that `schema` does not list. An object that lists `properties` is
/// closed unless it says otherwise, because a policy cannot see a member that nobody declared.
pub(crate) fn unlisted_member(schema: &Schema, arguments: &Value) -> Option<String> {
    find_unlisted(schema, vec![schema.root()], arguments, &mut Patterns::new())
}

/// Each pattern is compiled once for a call, however many members its arguments have.
type Patterns<'a> = HashMap<&'a str, Option<Regex>>;

fn find_unlisted<'a>(
    root: &'a Schema,
    schemas: Vec<&'a Value>,
    value: &Value,
    compiled: &mut Patterns<'a>,
) -> Option<String> {
    if schemas.is_empty() || !(value.is_array() || value.is_object()) {
        return None;
    }
    let shape = root.shape_of(schemas);
    let under = |keyword: &'static str| shape.keyword(keyword);
    match value {
        Value::Array(items) => items.iter().enumerate().find_map(|(index, item)| {
            let by_position =
                under("prefixItems").chain(under("items")).filter_map(|it| it.get(index));
            let schemas = by_position.chain(under("items").filter(|it| it.is_object())).collect();
            Some(format!("{index}.{}", find_unlisted(root, schemas, item, compiled)?))
        }),
        _ => value.as_object()?.iter().find_map(|(key, member)| {
            let patterns = under("patternProperties").filter_map(Value::as_object).flatten();
            let by_pattern = patterns.filter(|(pattern, _)| {
                let regex =
                    compiled.entry(pattern.as_str()).or_insert_with(|| Regex::new(pattern).ok());
                regex.as_ref().is_some_and(|it| it.is_match(key))
            });
            let mut schemas: Vec<_> = under("properties").filter_map(|it| it.get(key)).collect();
            schemas.extend(by_pattern.map(|(_, schema)| schema));
            if schemas.is_empty() {
                schemas.extend(
                    under("additionalProperties")
                        .chain(under("unevaluatedProperties"))
                        .filter(|it| **it != false),
                );
            }
            if schemas.is_empty() && under("properties").next().is_some() {
                return Some(key.clone());
            }
            Some(format!("{key}.{}", find_unlisted(root, schemas, member, compiled)?))
        }),
    }
}

/// Whether a policy can read a value of this shape as one Cedar type.
pub(crate) fn is_typed(shape: &Shape) -> bool {
    const MAX_NESTED_LISTS: usize = 8;
    let innermost = std::iter::successors(Some(shape.clone()), |it| {
        (it.only_type() == Some("array")).then(|| it.items())
    });
    innermost.take(MAX_NESTED_LISTS).last().is_some_and(|it| match it.only_type() {
        Some("object") => it.keyword("properties").next().is_some(),
        other => matches!(other, Some("string" | "integer" | "boolean")),
    })
}

/// What is wrong with the first part of `value` that lacks its Cedar type. `==` is simply false across
/// types, so a fact of the wrong type would skip a `forbid`. The value itself is never quoted.
pub(crate) fn mistyped(shape: &Shape, value: &Value, path: &str) -> Option<String> {
    let wrong = |expected| Some(format!("`{path}` is not {expected}"));
    match (shape.only_type().filter(|_| is_typed(shape))?, value) {
        ("string", _) if !value.is_string() => wrong("a string"),
        ("integer", _) if !value.is_i64() => wrong("an integer"),
        ("boolean", _) if !value.is_boolean() => wrong("a boolean"),
        ("array", Value::Array(items)) => {
            let (item_shape, path) = (shape.items(), format!("{path}[]"));
            items
                .iter()
                .filter(|it| !it.is_null())
                .find_map(|item| mistyped(&item_shape, item, &path))
        }
        ("array", _) => wrong("a list"),
        ("object", Value::Object(members)) => shape.member_names().into_iter().find_map(|name| {
            let (member, path) = (shape.member(name), format!("{path}.{name}"));
            match members.get(name).filter(|it| !it.is_null()) {
                Some(value) => mistyped(&member, value, &path),
                None => (shape.requires(name) && !member.is_nullable() && is_typed(&member))
                    .then(|| format!("`{path}` is missing")),
            }
        }),
        ("object", _) => wrong("an object"),
        _ => None,
    }
}
