//! JSON with exactly one reading, and its one canonical spelling (RFC 8785).

pub mod decimal;
pub mod members;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::canonical::decimal::Decimal;
use crate::canonical::members::Members;

/// Above this, RFC 8785's doubles lose digits.
pub const MAX_SAFE_INTEGER: u64 = (1 << 53) - 1;
const MAX_DEPTH: usize = 32;
/// A model's request holds JSON Schemas, which take two or more levels for each level of their data.
const MAX_VERBATIM_DEPTH: usize = 64;

/// JSON that is malformed, or that two parsers could read differently.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct JsonError(#[from] serde_json::Error);

/// A JSON document that every parser reads alike, together with the value that its text holds.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct StrictJson(Arc<Parsed>);

/// Shared, since a model's request is large and a call holds it in several places.
#[derive(Clone, Debug, PartialEq)]
struct Parsed {
    text: String,
    value: Value,
}

impl StrictJson {
    /// Respells the text in canonical form. Refuses duplicate keys, deep nesting and numbers that would lose digits.
    pub fn canonical(text: &str) -> Result<Self, JsonError> {
        let value = Unambiguous::up_to(Some(MAX_SAFE_INTEGER)).read(text)?;
        check_digits(text)?;
        Ok(Self(Arc::new(Parsed { text: to_string(&value)?, value })))
    }

    /// Keeps the text as it is written, so no number loses digits in it. Refuses duplicate keys and deep nesting.
    pub fn verbatim(text: String) -> Result<Self, JsonError> {
        Ok(Self(Arc::new(Parsed { value: Unambiguous::verbatim().read(&text)?, text })))
    }

    /// The same as [`Self::verbatim`] of the members' text. It does not parse again a member that is as it was here.
    pub fn with_members(self, members: &Members) -> Result<Self, JsonError> {
        let Parsed { text, value: mut before } = Arc::unwrap_or_clone(self.0);
        let written: HashMap<String, &RawValue> = serde_json::from_str(&text)?;
        let reader = Unambiguous { depth: 1, ..Unambiguous::verbatim() };
        let mut values = Map::new();
        for (name, json) in members.iter() {
            let is_unchanged = written.get(name).is_some_and(|it| it.get() == json);
            let kept = before.get_mut(name).filter(|_| is_unchanged).map(Value::take);
            if values.insert(name.to_owned(), kept.map_or_else(|| reader.read(json), Ok)?).is_some()
            {
                return Err(JsonError(de::Error::custom("a member stands twice")));
            }
        }
        Ok(Self(Arc::new(Parsed { text: members.to_json()?, value: values.into() })))
    }

    /// What stands for arguments that are left out.
    pub fn null() -> Self {
        Self(Arc::new(Parsed { text: "null".to_owned(), value: Value::Null }))
    }

    /// In canonical form.
    pub fn from_serializable(value: &impl Serialize) -> Result<Self, JsonError> {
        Self::canonical(&serde_json::to_string(value)?)
    }

    pub fn text(&self) -> &str {
        &self.0.text
    }

    pub fn value(&self) -> &Value {
        &self.0.value
    }
}

/// A reply that is read but never hashed: like [`StrictJson::canonical`], but 64-bit ids are fine.
pub fn parse_reply(text: &str) -> Result<Value, JsonError> {
    Unambiguous::up_to(Some(u64::MAX)).read(text)
}

/// Refuses JSON that holds a number which would come back from a double with other digits.
pub fn check_digits(json: &str) -> Result<(), JsonError> {
    let survives = |number: &str| {
        let again = number.parse::<f64>().ok().map(|double| format!("{double:e}"));
        number.parse::<u64>().is_ok()
            || Decimal::parse(number) == again.and_then(|text| Decimal::parse(&text))
    };
    match numbers(json).find(|number| !survives(number)) {
        None => Ok(()),
        Some(number) => Err(JsonError(de::Error::custom(format!(
            "the number {} would lose digits; write it as a string",
            surety_base::excerpt(number, 50)
        )))),
    }
}

/// The numbers of a JSON text as they are written, without their signs.
fn numbers(json: &str) -> impl Iterator<Item = &str> {
    let (mut in_string, mut is_escaped) = (false, false);
    let is_separator = move |c: char| {
        if c == '"' && !is_escaped {
            in_string = !in_string;
        }
        is_escaped = c == '\\' && !is_escaped;
        in_string || !matches!(c, '0'..='9' | '.' | 'e' | 'E' | '+' | '-')
    };
    let words = json.split(is_separator).map(|word| word.trim_start_matches('-'));
    words.filter(|word| word.starts_with(|c: char| c.is_ascii_digit()))
}

/// A reply as a value to show, unless that would change any of its numbers.
pub fn parse_exact(text: &str) -> Option<Value> {
    check_digits(text).and_then(|()| parse_reply(text)).ok()
}

/// Refuses duplicate keys and deep nesting, in JSON that is passed on as it is written.
pub fn check_structure(text: &str) -> Result<(), JsonError> {
    Unambiguous::up_to(None).read(text).map(drop)
}

/// The RFC 8785 form of a value that Surety made itself.
pub fn to_string(value: &impl Serialize) -> Result<String, JsonError> {
    Ok(serde_json_canonicalizer::to_string(value)?)
}

impl TryFrom<String> for StrictJson {
    type Error = JsonError;

    fn try_from(text: String) -> Result<Self, JsonError> {
        Self::verbatim(text)
    }
}

impl Serialize for StrictJson {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.text())
    }
}

impl From<StrictJson> for String {
    fn from(json: StrictJson) -> Self {
        json.text().to_owned()
    }
}

#[derive(Clone, Copy)]
struct Unambiguous {
    depth: usize,
    max_depth: usize,
    /// `None` where no number is used.
    largest: Option<u64>,
}

impl Unambiguous {
    fn up_to(largest: Option<u64>) -> Self {
        Self { depth: 0, max_depth: MAX_DEPTH, largest }
    }

    fn verbatim() -> Self {
        Self { max_depth: MAX_VERBATIM_DEPTH, ..Self::up_to(None) }
    }

    fn read(self, text: &str) -> Result<Value, JsonError> {
        let mut deserializer = serde_json::Deserializer::from_str(text);
        let value = self.deserialize(&mut deserializer)?;
        deserializer.end()?;
        Ok(value)
    }

    fn deeper<E: de::Error>(self) -> Result<Self, E> {
        if self.depth >= self.max_depth {
            return Err(E::custom(format!("nested more than {} levels deep", self.max_depth)));
        }
        Ok(Self { depth: self.depth + 1, ..self })
    }
}

fn too_large<E: de::Error>() -> E {
    E::custom(format!("a number beyond {MAX_SAFE_INTEGER} would lose digits; write it as a string"))
}

impl<'de> DeserializeSeed<'de> for Unambiguous {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Unambiguous {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Value, E> {
        self.largest.is_none_or(|most| value <= most).then(|| value.into()).ok_or_else(too_large)
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Value, E> {
        self.largest
            .is_none_or(|most| value.unsigned_abs() <= most)
            .then(|| value.into())
            .ok_or_else(too_large)
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Value, E> {
        if value.abs() > MAX_SAFE_INTEGER as f64 {
            self.largest.is_none().then(|| value.into()).ok_or_else(too_large)
        } else if value.fract() == 0.0 {
            // 500.0 is spelled 500, so policy must see the integer too.
            Ok((value as i64).into())
        } else {
            Ok(value.into())
        }
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let inner = self.deeper()?;
        let mut items = Vec::new();
        while let Some(item) = access.next_element_seed(inner)? {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let inner = self.deeper()?;
        let mut members = Map::new();
        while let Some(key) = access.next_key::<String>()? {
            if members.contains_key(&key) {
                return Err(de::Error::custom(format!("the key {key:?} appears twice")));
            }
            members.insert(key, access.next_value_seed(inner)?);
        }
        Ok(members.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(text: &str) -> String {
        StrictJson::canonical(text).unwrap_err().to_string()
    }

    #[test]
    fn spelling_does_not_matter() {
        let json = StrictJson::canonical(r#" { "b": 5.0e2, "a": "\u0041" } "#).unwrap();
        assert_eq!(json.text(), r#"{"a":"A","b":500}"#);
        assert_eq!(json.value()["b"].as_u64(), Some(500));
    }

    #[test]
    fn ambiguous_documents_are_refused() {
        assert!(refusal(r#"{"a":1,"\u0061":2}"#).contains("appears twice"));
        for number in ["9007199254740992", "-9007199254740992", "1e30", "99999999999999999999"] {
            assert!(refusal(number).contains("lose digits"), "{number}");
        }
        assert!(refusal(&"[".repeat(33)).contains("levels deep"));
        assert!(refusal("{} {}").contains("trailing"));
    }
}
