//! Reading a capability's arguments back out of an HTTP request.

use percent_encoding::percent_decode_str;
use serde_json::{Map, Value, json};
use surety_base::{CapabilityName, Refusal, excerpt};
use surety_project::schema::Shape;
use surety_protocol::agent::fetch::Fetch;
use surety_protocol::canonical::StrictJson;
use surety_protocol::runtime::http::HttpOperation;
use surety_protocol::runtime::http::body::{Body, BodyFormat, File};
use surety_protocol::runtime::http::style::{Style, StyleName};
use surety_protocol::template::{Slot, Template};

use super::multipart;
use super::parameters::{self, Pairs};
use crate::action::invalid;

pub(super) struct Reader<'a> {
    pub(super) name: &'a CapabilityName,
    pub(super) http: &'a HttpOperation,
    pub(super) shape: Shape<'a>,
}

impl Reader<'_> {
    /// `slots` has the path's, still encoded.
    pub(super) fn read(
        &self,
        fetch: &Fetch,
        slots: &[(&Slot, &str)],
        query: Pairs,
    ) -> Result<Value, Refusal> {
        let mut arguments = self.body(fetch)?;
        for (slot, text) in slots {
            self.put_slot(
                &mut arguments,
                slot,
                &percent_decode_str(text).decode_utf8().map_err(invalid)?,
            )?;
        }
        self.put_query(&mut arguments, query)?;
        for (name, template) in &self.http.headers {
            let slots =
                fetch.headers.get(&name.to_ascii_lowercase()).and_then(|text| template.read(text));
            slots
                .into_iter()
                .flatten()
                .try_for_each(|(slot, text)| self.put_slot(&mut arguments, slot, text))?;
        }
        Ok(arguments.into())
    }

    fn put_slot(
        &self,
        arguments: &mut Map<String, Value>,
        Slot { argument, .. }: &Slot,
        text: &str,
    ) -> Result<(), Refusal> {
        let (shape, style) = (self.shape.at(argument.keys()), self.http.style_of(argument));
        let value = parameters::joined(text, argument.root(), style, &shape)
            .map_err(|why| argument.refuse(why))?;
        put(arguments, argument.keys(), value).map_err(|why| argument.refuse(why))
    }

    fn put_query(
        &self,
        arguments: &mut Map<String, Value>,
        mut pairs: Pairs,
    ) -> Result<(), Refusal> {
        let mut exploded = None;
        for (name, template) in &self.http.query {
            let Some(argument) = template.bare() else {
                let is_it = |(key, text): &mut (String, String)| {
                    key == name && template.read(text).is_some()
                };
                for (_, text) in pairs.extract_if(.., is_it) {
                    let slots = Template::read(template, &text).into_iter().flatten();
                    slots
                        .into_iter()
                        .try_for_each(|(slot, text)| self.put_slot(arguments, slot, text))?;
                }
                continue;
            };
            let (shape, style) = (self.shape.at(argument.keys()), self.http.style_of(argument));
            if style == Some(StyleName::Form.into()) && shape.types().contains("object") {
                exploded = Some((argument, shape.clone()));
            }
            let value =
                parameters::take(&mut pairs, name, style.unwrap_or(StyleName::Form.into()), &shape);
            let value = value.map_err(|why| argument.refuse(why))?;
            value
                .into_iter()
                .try_for_each(|it| put(arguments, argument.keys(), it))
                .map_err(|why| argument.refuse(why))?;
        }
        match (pairs.first(), exploded) {
            (None, _) => Ok(()),
            // An exploded object has every parameter that no other argument has.
            (Some(_), Some((argument, shape))) => {
                let members = parameters::take_all(pairs, &shape, |_| StyleName::Form.into());
                members
                    .and_then(|it| put(arguments, argument.keys(), it.into()))
                    .map_err(|why| argument.refuse(why))
            }
            (Some((key, _)), None) => Err(invalid(format!(
                "`{}` has no such query parameter as {:?}",
                self.name,
                excerpt(key, 100)
            ))),
        }
    }

    fn body(&self, fetch: &Fetch) -> Result<Map<String, Value>, Refusal> {
        let file =
            File { content: fetch.body.clone(), encoding: fetch.encoding, ..File::default() };
        let (bytes, format) = (file.bytes().map_err(invalid)?, self.http.body_format());
        if bytes.is_empty() || (format == BodyFormat::Json && fetch.body.trim().is_empty()) {
            return Ok(Map::new());
        }
        let content_type = fetch.headers.get("content-type");
        let value = match format {
            BodyFormat::Json => StrictJson::canonical(str::from_utf8(&bytes).map_err(invalid)?)
                .map_err(|why| {
                    invalid(format!("`{}` takes a body of JSON, unless its `http.content_type` names another type: {why}", self.name))
                })?
                .value()
                .clone(),
            BodyFormat::Form => self
                .members(url::form_urlencoded::parse(&bytes).into_owned().collect(), Vec::new())?,
            BodyFormat::Multipart => {
                let multipart::Parts { texts, files } =
                    multipart::read(bytes, content_type).map_err(invalid)?;
                self.members(texts, files)?
            }
            BodyFormat::Raw => {
                let shape = self.shape.at(self.http.body_arguments().unwrap_or_default());
                file_value(File { content_type: content_type.cloned(), ..file }, &shape)
            }
        };
        match (&self.http.body, value) {
            (Some(Body::Whole(argument)), value) => Ok(Map::from_iter([(argument.clone(), value)])),
            (_, Value::Object(members)) => {
                let mut arguments = Map::new();
                for (name, value) in members {
                    let argument = self.argument_of(&name);
                    put(&mut arguments, [argument], value)
                        .map_err(|why| invalid(format!("{argument:?} {why}")))?;
                }
                Ok(arguments)
            }
            _ => Err(invalid("the body must be a JSON object")),
        }
    }

    /// The members of a form or a multipart body, by their own names.
    fn members(&self, mut pairs: Pairs, files: Vec<(String, File)>) -> Result<Value, Refusal> {
        let outer = match &self.http.body {
            Some(Body::Whole(argument)) => self.shape.member(argument),
            _ => self.shape.clone(),
        };
        let style_of = |key: &str| -> Style {
            let shape = outer.member(key);
            let is_list = shape.types().contains("array");
            let holds_objects =
                (if is_list { shape.items() } else { shape }).only_type() == Some("object");
            let usual = if holds_objects {
                Style { name: StyleName::Json, explode: is_list }
            } else {
                StyleName::Form.into()
            };
            self.http.style_in_body(key).unwrap_or(usual)
        };
        let wrong = |why| invalid(format!("a member of the body {why}"));
        let mut members = Map::new();
        if let Some(Body::Members(named)) = &self.http.body {
            for (name, argument) in named {
                let value =
                    parameters::take(&mut pairs, name, style_of(argument), &outer.member(argument))
                        .map_err(wrong)?;
                members.extend(value.map(|it| (name.clone(), it)));
            }
        }
        for (name, value) in parameters::take_all(pairs, &outer, style_of).map_err(wrong)? {
            put(&mut members, [name.as_str()], value).map_err(wrong)?;
        }
        for (name, file) in files {
            let shape = outer.member(self.argument_of(&name));
            if !shape.types().contains("array") {
                put(&mut members, [name.as_str()], file_value(file, &shape)).map_err(wrong)?;
            } else if let Some(list) = members.entry(name).or_insert(json!([])).as_array_mut() {
                list.push(file_value(file, &shape.items()));
            }
        }
        Ok(members.into())
    }

    fn argument_of<'s>(&'s self, member: &'s str) -> &'s str {
        match &self.http.body {
            Some(Body::Members(named)) => named.get(member).map_or(member, String::as_str),
            _ => member,
        }
    }
}

/// As text or as an object, whichever the schema takes, and without the details that it does not list.
fn file_value(mut file: File, shape: &Shape) -> Value {
    if shape.only_type() == Some("string") && file.encoding.is_none() {
        return file.content.into();
    }
    let listed = shape.member_names();
    file.content_type.take_if(|_| !listed.contains(&"content_type"));
    file.filename.take_if(|_| !listed.is_empty() && !listed.contains(&"filename"));
    json!(file)
}

fn put<'k>(
    object: &mut Map<String, Value>,
    keys: impl IntoIterator<Item = &'k str>,
    value: Value,
) -> Result<(), &'static str> {
    const TWICE: &str = "is given twice, differently";
    let keys: Vec<_> = keys.into_iter().collect();
    let (last, outer) = keys.split_last().ok_or(TWICE)?;
    let inner = outer
        .iter()
        .try_fold(object, |object, key| object.entry(*key).or_insert(json!({})).as_object_mut());
    if *inner.ok_or(TWICE)?.entry(*last).or_insert(value.clone()) == value {
        Ok(())
    } else {
        Err(TWICE)
    }
}
