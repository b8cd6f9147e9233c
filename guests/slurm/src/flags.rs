//! sbatch's options as people write them, brought to the one form `--NAME[=VALUE]`. Each is then a single word, which
//! cannot take the word after it for its value.

use davit_sdk::{Error, Result};

const SHORT: [(char, &str); 16] = [
    ('A', "account"),
    ('C', "constraint"),
    ('G', "gpus"),
    ('L', "licenses"),
    ('N', "nodes"),
    ('b', "begin"),
    ('c', "cpus-per-task"),
    ('d', "dependency"),
    ('J', "job-name"),
    ('m', "distribution"),
    ('n', "ntasks"),
    ('p', "partition"),
    ('q', "qos"),
    ('t', "time"),
    ('w', "nodelist"),
    ('x', "exclude"),
];
const WITHOUT_VALUE: [&str; 9] = [
    "contiguous",
    "exclusive",
    "hold",
    "nice",
    "no-kill",
    "overcommit",
    "oversubscribe",
    "spread-job",
    "use-min-nodes",
];
/// With these, Davit could lose the job or run it twice.
const RESERVED: [&str; 17] = [
    "array",
    "chdir",
    "clusters",
    "container",
    "error",
    "gid",
    "job-name",
    "no-requeue",
    "open-mode",
    "output",
    "parsable",
    "quiet",
    "requeue",
    "test-only",
    "uid",
    "wait",
    "wrap",
];

/// The words of some text, with quotes as a shell reads them and nothing expanded.
pub fn words(text: &str) -> Result<Vec<String>> {
    shlex::split(&text.replace('\r', " ")).ok_or_else(|| Error::invalid("a quote is not closed"))
}

pub fn parse(text: &str) -> Result<Vec<String>> {
    let mut words = words(text)?.into_iter().peekable();
    let mut options = Vec::new();
    while let Some(word) = words.next() {
        let (name, value) = split(&word).ok_or_else(|| Error::invalid(format!("write {word:?} as --OPTION=VALUE")))?;
        // sbatch takes any unambiguous start of a name.
        if RESERVED.iter().any(|reserved| reserved.starts_with(name)) {
            return Err(Error::invalid(format!("--{name} is Davit's own to set")));
        }
        options.push(match value.map(String::from).or_else(|| words.next_if(|next| !next.starts_with('-'))) {
            Some(value) => format!("--{name}={value}"),
            None if WITHOUT_VALUE.contains(&name) => format!("--{name}"),
            None => return Err(Error::invalid(format!("--{name} needs a value"))),
        });
    }
    Ok(options)
}

fn split(word: &str) -> Option<(&str, Option<&str>)> {
    if let Some(long) = word.strip_prefix("--") {
        return Some(long.split_once('=').map_or((long, None), |(name, value)| (name, Some(value))));
    }
    let short = word.strip_prefix('-')?;
    let (_, name) = SHORT.iter().find(|(letter, _)| short.starts_with(*letter))?;
    Some((name, Some(short[1..].trim_start_matches('=')).filter(|value| !value.is_empty())))
}

/// Of an option that `parse` gave.
pub fn name(option: &str) -> &str {
    split(option).map_or("", |(name, _)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_gives_the_same_option() {
        for text in ["--partition=a", "--partition a", "-p a", "-pa", " -p=a\r\n", "--partition='a'"] {
            assert_eq!(parse(text).unwrap(), ["--partition=a"], "{text}");
        }
        assert_eq!(parse("--exclusive -C 'a&b $(c)'").unwrap(), ["--exclusive", "--constraint=a&b $(c)"]);
    }

    #[test]
    fn nothing_can_take_over_the_job() {
        for text in
            ["--wrap=id", "--wr=id", "-J x", "--", "--partition", "--qos --time=1", "script.sh", "-o x", "-p 'a"]
        {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
