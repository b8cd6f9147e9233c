//! Kubernetes quantities, such as `500m` and `1.5Gi`.

const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];

pub fn parse(text: &str) -> Option<f64> {
    let number = text.trim_end_matches(|character: char| character.is_ascii_alphabetic());
    let is_suffix = |suffix: &&str| *suffix == &text[number.len()..];
    let scale = match BINARY.iter().position(is_suffix) {
        Some(index) => 1024_f64.powi(index as i32 + 1),
        None => 1000_f64.powi(DECIMAL.iter().position(is_suffix)? as i32 - 3),
    };
    Some(number.parse::<f64>().ok()? * scale).filter(|value| *value >= 0.0)
}

/// In the unit of `Amounts`: millicores for `cpu`, and otherwise whole units.
pub fn amount(resource: &str, text: &str) -> Option<u64> {
    Some((parse(text)? * if resource == "cpu" { 1000.0 } else { 1.0 }).round() as u64)
}

pub fn format(resource: &str, amount: u64) -> String {
    if resource == "cpu" {
        return if amount.is_multiple_of(1000) { (amount / 1000).to_string() } else { format!("{amount}m") };
    }
    let whole_units = (amount.trailing_zeros() / 10).min(BINARY.len() as u32);
    match whole_units.checked_sub(1) {
        Some(index) if amount > 0 => format!("{}{}", amount >> (10 * whole_units), BINARY[index as usize]),
        _ => amount.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_notation_is_read() {
        assert_eq!(["0.5", "250m", "2", "1500000n"].map(|text| amount("cpu", text)), [500, 250, 2000, 2].map(Some));
        let bytes = [1536, 2_000_000, 12_000, 1 << 60];
        assert_eq!(["1.5Ki", "2M", "12e3", "1Ei"].map(|text| amount("memory", text)), bytes.map(Some));
        assert_eq!(["", "1GB", "-1", "Gi", "inf"].map(parse), [None; 5]);
    }

    #[test]
    fn amounts_are_written_exactly() {
        assert_eq!([500, 2000].map(|amount| format("cpu", amount)), ["500m", "2"]);
        assert_eq!(
            [0, 1000, 3 << 20, 1536 << 20].map(|amount| format("memory", amount)),
            ["0", "1000", "3Mi", "1536Mi"]
        );
    }
}
