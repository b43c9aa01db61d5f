//! Amounts as people read them.

use surety_base::Name;
use surety_project::capability::Capability;
use surety_project::money::Currency;

/// In major units where the project, or else ISO 4217, says how many decimals there are.
pub(crate) fn money(
    capability: Option<&Capability>,
    name: &Name,
    units: u64,
    currency: Option<&Currency>,
) -> String {
    let by_the_project = capability.and_then(|it| it.amounts.get(name)?.decimals_of(currency));
    let by_the_standard =
        || Some(iso_currency::Currency::from_code(&currency?.to_string())?.exponent()?.into());
    let number = |decimals: u32| {
        let digits = format!("{units:0>width$}", width = decimals as usize + 1);
        let (whole, fraction) = digits.split_at(digits.len() - decimals as usize);
        if fraction.is_empty() { whole.to_owned() } else { format!("{whole}.{fraction}") }
    };
    match (by_the_project.or_else(by_the_standard), currency) {
        (Some(decimals), Some(currency)) => format!("{} {currency}", number(decimals)),
        (None, Some(currency)) => format!("{units} minor units of {currency}"),
        (decimals, None) => format!("{name} {}", number(decimals.unwrap_or(0))),
    }
}
