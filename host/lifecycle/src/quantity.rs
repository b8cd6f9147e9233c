//! Kubernetes quantities as whole amounts.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a quantity; write it like 2, 500m, 1.5Gi or 100M")]
pub struct BadQuantity(String);

/// `cpu` in millicores and anything else in whole units, rounded up as Kubernetes does. Huge values saturate.
pub fn parse_amount(resource: &str, quantity: &str) -> Result<u64, BadQuantity> {
    scaled(quantity.trim(), if resource == "cpu" { 3 } else { 0 }).ok_or_else(|| BadQuantity(quantity.to_owned()))
}

/// For quantities that the API server has already validated.
pub fn amounts(quantities: Option<&BTreeMap<String, Quantity>>) -> BTreeMap<String, u64> {
    let amount = |(name, quantity): (&String, &Quantity)| Some((name.clone(), parse_amount(name, &quantity.0).ok()?));
    quantities.into_iter().flatten().filter_map(amount).collect()
}

pub fn to_quantity(resource: &str, amount: u64) -> Quantity {
    let in_bytes = matches!(resource, "memory" | "ephemeral-storage") || resource.starts_with("hugepages-");
    let binary = [(40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki")]
        .into_iter()
        .find(|(shift, _)| in_bytes && amount > 0 && amount.trailing_zeros() >= *shift);
    Quantity(match binary {
        Some((shift, suffix)) => format!("{}{suffix}", amount >> shift),
        None if resource != "cpu" => amount.to_string(),
        None if amount.is_multiple_of(1000) => (amount / 1000).to_string(),
        None => format!("{amount}m"),
    })
}

fn scaled(text: &str, scale: i32) -> Option<u64> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let (number, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let position = |suffixes: &[&str]| suffixes.iter().zip(0..).find(|(known, _)| **known == suffix).map(|(_, at)| at);
    let (twos, tens) = if let Some(at) = position(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
        (10 * (at + 1), 0)
    } else if let Some(at) = position(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]) {
        (0, 3 * (at - 3))
    } else {
        (0, i32::from(suffix.strip_prefix(['e', 'E'])?.parse::<i16>().ok()?))
    };
    let tens = tens + scale - i32::try_from(fraction.len()).ok()?;
    let (value, power) = (digits.saturating_mul(1 << twos), 10u128.saturating_pow(tens.unsigned_abs()));
    let value = if tens < 0 { value.div_ceil(power) } else { value.saturating_mul(power) };
    Some(u64::try_from(value).unwrap_or(u64::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_round_up() {
        for (resource, text, amount) in [
            ("cpu", "250m", 250),
            ("cpu", " 1.5 ", 1500),
            ("cpu", "100u", 1),
            ("cpu", ".5", 500),
            ("memory", "1.5Gi", 1_610_612_736),
            ("memory", "129e6", 129_000_000),
            ("memory", "1E", 1_000_000_000_000_000_000),
            ("memory", "1500m", 2),
            ("memory", "99999Ei", u64::MAX),
            ("pods", "1k", 1000),
        ] {
            assert_eq!(parse_amount(resource, text), Ok(amount), "{text}");
            assert_eq!(parse_amount(resource, &to_quantity(resource, amount).0), Ok(amount), "{text}");
        }
    }

    #[test]
    fn near_misses_are_refused() {
        for text in ["", "Gi", "1GB", "1gi", "-1", "1.2.3", "1 Gi", "1e"] {
            assert!(parse_amount("memory", text).is_err(), "{text}");
        }
    }
}
