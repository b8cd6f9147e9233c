//! Kubernetes quantities, such as `500m` and `1.5Gi`, as whole numbers.
//!
//! An amount is in the unit of the WIT's `amounts`: millicores for `cpu`, and whole units for any other resource. The
//! host and the `kubernetes` provider both use this crate, so it has no dependencies and builds for either.

const BINARY_SUFFIXES: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
/// From 10⁻⁹, in steps of a thousand.
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];

/// None if the text is not a quantity, or is negative.
pub fn parse_amount(resource: &str, text: &str) -> Option<u64> {
    parse_scaled(text, if resource == "cpu" { 3 } else { 0 })
}

/// The quantity times ten to the power of `scale`, rounded up as Kubernetes does. Huge values saturate.
pub fn parse_scaled(text: &str, scale: i32) -> Option<u64> {
    let text = text.trim();
    let text = text.strip_prefix('+').unwrap_or(text);
    let (number, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;

    let (twos, tens) = exponents(suffix)?;
    let tens = tens + scale - i32::try_from(fraction.len()).ok()?;
    let value = digits.saturating_mul(1 << twos);
    let power = 10u128.saturating_pow(tens.unsigned_abs());
    let value = if tens < 0 { value.div_ceil(power) } else { value.saturating_mul(power) };
    Some(u64::try_from(value).unwrap_or(u64::MAX))
}

/// The powers of two and of ten that a suffix stands for.
fn exponents(suffix: &str) -> Option<(i32, i32)> {
    let position = |suffixes: &[&str]| (0..).zip(suffixes).find(|(_, known)| **known == suffix).map(|(at, _)| at);
    if let Some(at) = position(&BINARY_SUFFIXES) {
        Some((10 * (at + 1), 0))
    } else if let Some(at) = position(&DECIMAL_SUFFIXES) {
        Some((0, 3 * at - 9))
    } else {
        Some((0, suffix.strip_prefix(['e', 'E'])?.parse::<i16>().ok()?.into()))
    }
}

/// Writes an amount exactly, and bytes with the largest binary suffix that divides them.
pub fn format_amount(resource: &str, amount: u64) -> String {
    if resource == "cpu" {
        return if amount.is_multiple_of(1000) { (amount / 1000).to_string() } else { format!("{amount}m") };
    }
    let in_bytes = matches!(resource, "memory" | "storage" | "ephemeral-storage") || resource.starts_with("hugepages-");
    let steps = if in_bytes && amount > 0 { amount.trailing_zeros() as usize / 10 } else { 0 };
    match steps.checked_sub(1).and_then(|index| BINARY_SUFFIXES.get(index)) {
        Some(suffix) => format!("{}{suffix}", amount >> (10 * steps)),
        None => amount.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_round_up_and_survive_being_written() {
        for (resource, text, amount) in [
            ("cpu", "250m", 250),
            ("cpu", " 1.5 ", 1500),
            ("cpu", "100u", 1),
            ("cpu", "1500000n", 2),
            ("cpu", ".5", 500),
            ("memory", "1.5Gi", 1_610_612_736),
            ("memory", "129e6", 129_000_000),
            ("memory", "1E", 1_000_000_000_000_000_000),
            ("memory", "1Ei", 1 << 60),
            ("memory", "1500m", 2),
            ("memory", "99999Ei", u64::MAX),
            ("pods", "1k", 1000),
        ] {
            assert_eq!(parse_amount(resource, text), Some(amount), "{text}");
            assert_eq!(parse_amount(resource, &format_amount(resource, amount)), Some(amount), "{text}");
        }
    }

    #[test]
    fn near_misses_are_refused() {
        for text in ["", "Gi", "1GB", "1gi", "-1", "1.2.3", "1 Gi", "1e", "inf"] {
            assert_eq!(parse_amount("memory", text), None, "{text}");
        }
    }

    #[test]
    fn only_bytes_get_a_binary_suffix() {
        assert_eq!([500, 2000].map(|amount| format_amount("cpu", amount)), ["500m", "2"]);
        let bytes = [0, 1000, 3 << 20, 1536 << 20].map(|amount| format_amount("memory", amount));
        assert_eq!(bytes, ["0", "1000", "3Mi", "1536Mi"]);
        assert_eq!(format_amount("pods", 1024), "1024");
    }
}
