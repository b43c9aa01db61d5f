//! Two checks against a JSON Schema that validation alone does not make.

use regex::Regex;
use serde_json::Value;

/// The path of the first member that `schema` does not list. An object that lists `properties` is
/// closed unless it says otherwise, because a policy cannot see a member that nobody declared.
pub(crate) fn unlisted_member(schema: &Value, arguments: &Value) -> Option<String> {
    find_unlisted(schema, vec![schema], arguments)
}

fn find_unlisted(root: &Value, schemas: Vec<&Value>, value: &Value) -> Option<String> {
    let parts = with_branches(root, schemas);
    let under = |keyword: &'static str| parts.iter().filter_map(move |part| part.get(keyword));
    match value {
        _ if parts.is_empty() => None,
        Value::Array(items) => items.iter().enumerate().find_map(|(index, item)| {
            let by_position =
                under("prefixItems").chain(under("items")).filter_map(|it| it.get(index));
            let schemas = by_position.chain(under("items").filter(|it| it.is_object())).collect();
            Some(format!("{index}.{}", find_unlisted(root, schemas, item)?))
        }),
        Value::Object(members) => members.iter().find_map(|(key, member)| {
            let patterns = under("patternProperties").filter_map(Value::as_object).flatten();
            let by_pattern = patterns
                .filter(|(pattern, _)| Regex::new(pattern).is_ok_and(|it| it.is_match(key)));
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
            Some(format!("{key}.{}", find_unlisted(root, schemas, member)?))
        }),
        _ => None,
    }
}

/// The schemas, and all that they refer to or are composed of, since any of those may list a member.
fn with_branches<'a>(root: &'a Value, mut pending: Vec<&'a Value>) -> Vec<&'a Value> {
    let mut found: Vec<&Value> = Vec::new();
    while let Some(schema) = pending.pop() {
        if found.iter().any(|known| std::ptr::eq(*known, schema)) {
            continue;
        }
        found.push(schema);
        let lists =
            ["allOf", "anyOf", "oneOf"].into_iter().filter_map(|key| schema.get(key)?.as_array());
        pending.extend(lists.flatten());
        pending.extend(["then", "else"].into_iter().filter_map(|key| schema.get(key)));
        pending.extend(
            schema
                .get("dependentSchemas")
                .and_then(Value::as_object)
                .into_iter()
                .flat_map(|it| it.values()),
        );
        pending.extend(
            schema.get("$ref").and_then(|it| root.pointer(it.as_str()?.strip_prefix('#')?)),
        );
    }
    found
}

/// What is wrong with the first part of `value` that lacks its Cedar type. `==` is simply false across
/// types, so a fact of the wrong type would skip a `forbid`. The value itself is never quoted.
pub(crate) fn mistyped(typed: &Value, value: &Value, path: &str) -> Option<String> {
    let kind = typed.get("type")?.as_str()?;
    let wrong = |expected| Some(format!("`{path}` is not {expected}"));
    match (kind, value) {
        ("String", _) if !value.is_string() => wrong("a string"),
        ("Long", _) if !value.is_i64() => wrong("an integer"),
        ("Boolean", _) if !value.is_boolean() => wrong("a boolean"),
        ("Set", Value::Array(items)) => items
            .iter()
            .filter(|it| !it.is_null())
            .find_map(|item| mistyped(typed.get("element")?, item, &format!("{path}[]"))),
        ("Set", _) => wrong("a list"),
        ("Record", Value::Object(members)) => {
            typed.get("attributes")?.as_object()?.iter().find_map(|(name, typed)| {
                let path = format!("{path}.{name}");
                match members.get(name).filter(|it| !it.is_null()) {
                    Some(member) => mistyped(typed, member, &path),
                    None => typed.get("required").is_none().then(|| format!("`{path}` is missing")),
                }
            })
        }
        ("Record", _) => wrong("an object"),
        _ => None,
    }
}
