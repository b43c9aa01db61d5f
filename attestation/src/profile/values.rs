//! The kinds of value in a profile.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, IntoDeserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use surety_base::Timestamp;
use x509_parser::asn1_rs::FromDer;
use x509_parser::revocation_list::CertificateRevocationList;

use crate::roots::Root;
use crate::tpm::Pcrs;
use crate::x509::der_items;

/// Reference values, or the word `any` that skips their check.
#[derive(Clone, Debug)]
pub(crate) enum Expect<T> {
    Any,
    Only(T),
}

impl<T> Expect<T> {
    pub(crate) fn values(&self) -> Option<&T> {
        match self {
            Self::Any => None,
            Self::Only(values) => Some(values),
        }
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Expect<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Either(PhantomData))
    }
}

/// Unlike an untagged enum, this keeps the error that `T` gives.
struct Either<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for Either<T> {
    type Value = Expect<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("reference values, \"required\" or \"any\"")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        if text.trim().eq_ignore_ascii_case("any") {
            Ok(Expect::Any)
        } else {
            T::deserialize(text.into_deserializer()).map(Expect::Only)
        }
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Self::Value, E> {
        T::deserialize(number.into_deserializer()).map(Expect::Only)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
        T::deserialize(SeqAccessDeserializer::new(items)).map(Expect::Only)
    }

    fn visit_map<A: MapAccess<'de>>(self, members: A) -> Result<Self::Value, A::Error> {
        T::deserialize(MapAccessDeserializer::new(members)).map(Expect::Only)
    }
}

/// Hex as people paste it: in either case, with spaces or `0x`.
pub fn from_hex(text: &str) -> Result<Vec<u8>, String> {
    let digits = text.split_whitespace().collect::<String>().to_ascii_lowercase();
    hex::decode(digits.trim_start_matches("0x"))
        .map_err(|error| format!("{error}: write pairs of hex digits"))
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Hex(pub(crate) Vec<u8>);

impl TryFrom<String> for Hex {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        from_hex(&text).map(Self)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Pem(pub(crate) Vec<Root>);

impl TryFrom<String> for Pem {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let fix = "this is not a certificate: paste it whole, from `-----BEGIN CERTIFICATE-----`";
        Root::read(text.as_bytes()).map(Self).map_err(|_| fix)
    }
}

/// Revocation lists, as concatenated DER.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Lists(pub(crate) Vec<u8>);

impl TryFrom<String> for Lists {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let are_lists = |items: &Vec<Vec<u8>>| {
            items.iter().all(|der| CertificateRevocationList::from_der(der).is_ok())
        };
        let items = der_items(text.as_bytes()).ok().filter(are_lists);
        let fix = "this is not a revocation list: paste it whole, from `-----BEGIN X509 CRL-----`";
        items.map(|items| Self(items.concat())).ok_or(fix)
    }
}

/// A reference value that may have an end, so that an upgrade's old and new values overlap.
#[derive(Clone, Debug)]
pub(crate) struct Dated<T> {
    pub(crate) value: T,
    pub(crate) until: Option<Timestamp>,
}

impl<T> Dated<T> {
    pub(crate) fn holds_at(&self, time: Timestamp) -> bool {
        self.until.is_none_or(|until| time < until)
    }
}

pub(super) fn take_until(table: &mut toml::Table) -> Result<Option<Timestamp>, String> {
    let text = match table.remove("until") {
        None => return Ok(None),
        Some(toml::Value::Datetime(time)) => time.to_string(),
        Some(other) => other.as_str().unwrap_or_default().to_owned(),
    };
    text.parse().map(Some).map_err(|error| format!("`until`: {error}"))
}

impl<'de> Deserialize<'de> for Dated<Hex> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (value, until) = match toml::Value::deserialize(deserializer)? {
            toml::Value::Table(mut table) => {
                let until = take_until(&mut table).map_err(de::Error::custom)?;
                (table.remove("value").filter(|_| table.is_empty()), until)
            }
            other => (Some(other), None),
        };
        let fix = "write \"HEX\", or { value = \"HEX\", until = 2027-01-31T00:00:00Z }";
        let value =
            from_hex(value.as_ref().and_then(toml::Value::as_str).ok_or(de::Error::custom(fix))?);
        Ok(Self { value: Hex(value.map_err(de::Error::custom)?), until })
    }
}

impl<'de> Deserialize<'de> for Dated<Pcrs> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut table = toml::Table::deserialize(deserializer)?;
        let until = take_until(&mut table).map_err(de::Error::custom)?;
        let fix = |_| {
            de::Error::custom(
                "a set of PCRs holds `until`, and values such as `sha256.4 = \"HEX\"`",
            )
        };
        let banks: BTreeMap<String, BTreeMap<String, String>> = table.try_into().map_err(fix)?;
        Ok(Self {
            value: Pcrs::from_names(banks).map_err(|why| de::Error::custom(why.message))?,
            until,
        })
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Required {
    #[default]
    Required,
}
