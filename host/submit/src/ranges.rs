//! Sets of numbers as Kubernetes writes a Job's indexes: `1,3-5,7`.

/// The numbers below `limit`.
pub fn parse(text: &str, limit: usize) -> impl Iterator<Item = usize> {
    let range = move |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse().ok()?..last.parse::<usize>().ok()?.saturating_add(1).min(limit))
    };
    text.split(',').filter_map(range).flatten()
}

/// The numbers must ascend.
pub fn format(numbers: &[u32]) -> String {
    let range = |run: &[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        alone => alone.iter().map(u32::to_string).collect(),
    };
    numbers.chunk_by(|number, next| number + 1 == *next).map(range).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_of_numbers_are_joined() {
        assert_eq!(format(&[1, 3, 4, 5, 7]), "1,3-5,7");
        assert_eq!(parse("1,3-5,7-99", 8).collect::<Vec<_>>(), [1, 3, 4, 5, 7]);
        assert_eq!(parse("", 8).count(), 0);
    }
}
