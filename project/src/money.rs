//! Amounts: which argument holds one, in which unit, and in which currency.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::Value;
use surety_base::settings::Bounded;
use surety_base::{InvalidValueError, Refusal};
use surety_protocol::canonical::MAX_SAFE_INTEGER;
use surety_protocol::canonical::decimal::Decimal;
use surety_protocol::template::ArgumentPath;

/// The key of a `decimals` table for every currency that it does not list.
const OTHER_CURRENCIES: &str = "default";

/// An entry of a capability's `amounts`: an argument's name, or a table.
#[derive(Clone, Debug, Deserialize)]
#[serde(remote = "Self", deny_unknown_fields)]
pub struct Amount {
    pub argument: ArgumentPath,
    /// With it the argument is in major units, such as `"12.50"`.
    pub decimals: Option<Decimals>,
    /// The argument that names the currency.
    pub currency: Option<ArgumentPath>,
}

/// How many digits of minor units a major unit has.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Decimals {
    by_currency: BTreeMap<Currency, u32>,
    otherwise: Option<u32>,
}

/// A currency's code, in capitals, since services take `usd` for `USD`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Currency(String);

impl Amount {
    /// `None` where the argument is in minor units, so the project does not say.
    pub fn decimals_of(&self, currency: Option<&Currency>) -> Option<u32> {
        self.decimals.as_ref()?.of(currency)
    }

    /// The amount of one call in minor units, and its currency.
    pub fn read(&self, arguments: &Value) -> Result<(u64, Option<Currency>), Refusal> {
        let currency =
            self.currency.as_ref().map(|path| read_currency(path, arguments)).transpose()?;
        let (path, value) = (&self.argument, self.argument.require(arguments)?);
        let Some(decimals) = &self.decimals else {
            let why = "is an amount, so it must be a whole number and not negative";
            return Ok((value.as_u64().ok_or_else(|| path.refuse(why))?, currency));
        };
        let decimals = decimals.of(currency.as_ref());
        let decimals = decimals.ok_or_else(|| {
            path.refuse("is in a currency that the capability's `decimals` does not list")
        })?;
        let written = match value {
            Value::Number(number) => Some(number.to_string()),
            // Services disagree on whether an exponent, a sign or a comma belongs to a number in text.
            Value::String(text) if text.bytes().all(|it| it.is_ascii_digit() || it == b'.') => {
                Some(text.clone())
            }
            _ => None,
        };
        let minor =
            written.and_then(|text| u64::try_from(Decimal::parse(&text)?.scaled(decimals)?).ok());
        let why = format!(
            "is an amount, so it must be digits with at most {decimals} after a `.`, with no sign, \
             and at most {MAX_SAFE_INTEGER} minor units"
        );
        Ok((minor.filter(|it| *it <= MAX_SAFE_INTEGER).ok_or_else(|| path.refuse(&why))?, currency))
    }

    /// Refuses an argument whose stated `types` no amount could have, since every call would be refused.
    pub(crate) fn check_type(&self, types: &BTreeSet<&str>) -> Result<(), String> {
        let (argument, is_text) = (&self.argument, types.contains("string"));
        if types.is_empty()
            || types.contains("integer")
            || types.contains("number")
            || (is_text && self.decimals.is_some())
        {
            Ok(())
        } else if is_text {
            Err(format!(
                "`{argument}` is a string, and an amount without `decimals` is an integer: write `{{ argument = \"{argument}\", decimals = 2 }}`, with 0 for minor units"
            ))
        } else {
            Err(format!("`{argument}` is no number: name the argument that holds the amount"))
        }
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        let lists_currencies = self.decimals.as_ref().is_some_and(|it| !it.by_currency.is_empty());
        if lists_currencies && self.currency.is_none() {
            return Err(
                "`decimals` lists currencies: set `currency` to the argument that names one".into(),
            );
        }
        Ok(())
    }
}

fn read_currency(path: &ArgumentPath, arguments: &Value) -> Result<Currency, Refusal> {
    let code = match path.require(arguments)? {
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    code.try_into().map_err(|_| path.refuse("names a currency, so it must be a code such as `USD`"))
}

impl Decimals {
    /// For an argument that is counted as it stands.
    pub fn none() -> Self {
        Self { by_currency: BTreeMap::new(), otherwise: Some(0) }
    }

    fn of(&self, currency: Option<&Currency>) -> Option<u32> {
        currency.and_then(|it| self.by_currency.get(it).copied()).or(self.otherwise)
    }

    /// Whether every currency that both take has the same minor unit in each.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let listed = self.by_currency.keys().chain(other.by_currency.keys());
        listed
            .map(Some)
            .chain([None])
            .filter_map(|it| self.of(it).zip(other.of(it)))
            .all(|(one, other)| one == other)
    }
}

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let table = match toml::Value::deserialize(deserializer)? {
            name @ toml::Value::String(_) => {
                toml::Table::from_iter([("argument".to_owned(), name)]).into()
            }
            table => table,
        };
        Self::deserialize(table).map_err(|error| de::Error::custom(error.message()))
    }
}

impl<'de> Deserialize<'de> for Decimals {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let table = match toml::Value::deserialize(deserializer)? {
            toml::Value::Table(table) => table,
            number => toml::Table::from_iter([(OTHER_CURRENCIES.to_owned(), number)]),
        };
        let mut decimals = Self::default();
        for (key, number) in table {
            let number = Bounded::<0, 15>::deserialize(number)
                .map_err(|error| de::Error::custom(error.message()))?;
            let number = number.get() as u32;
            if key == OTHER_CURRENCIES {
                decimals.otherwise = Some(number);
            } else {
                decimals.by_currency.insert(key.try_into().map_err(de::Error::custom)?, number);
            }
        }
        Ok(decimals)
    }
}

impl Currency {
    /// ISO 4217's code for "no currency".
    pub fn unstated() -> Self {
        Self("XXX".to_owned())
    }

    /// The name of the limit on `amount` in this currency alone, such as `amount.USD`.
    pub fn limit_on(&self, amount: &str) -> String {
        format!("{amount}.{self}")
    }

    /// The amount that a limit such as `amount.USD` is on.
    pub fn amount_of(limit: &str) -> Option<&str> {
        let (amount, code) = limit.rsplit_once('.')?;
        Self::try_from(code.to_owned()).is_ok_and(|it| it.0 == code).then_some(amount)
    }
}

impl TryFrom<String> for Currency {
    type Error = InvalidValueError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let code = text.trim().to_ascii_uppercase();
        if (1..=12).contains(&code.len()) && code.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            Ok(Self(code))
        } else {
            Err(InvalidValueError::new(&text, "a currency", "write a code such as `USD`"))
        }
    }
}

impl fmt::Display for Currency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
