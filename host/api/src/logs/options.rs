//! The query parameters of a request for logs.

use davit_model::Timestamp;
use http::StatusCode;

use crate::reply::Failure;
use crate::route::Query;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Options {
    pub(super) follow: bool,
    pub(super) previous: bool,
    pub(super) timestamps: bool,
    pub(super) tail: Option<u64>,
    pub(super) limit: Option<u64>,
    pub(super) since: Option<Timestamp>,
}

impl Options {
    pub(super) fn parse(query: &Query, now: Timestamp) -> Result<Self, Failure> {
        let unparsable = || Failure::bad_request(r#"{"message": "Unable to decode query."}"#);
        let invalid = || Failure::new(StatusCode::UNPROCESSABLE_ENTITY, r#"{"message": "Invalid request."}"#);
        let flag = |name| query.first(name).is_some_and(|value| value != "0" && !value.eq_ignore_ascii_case("false"));
        let number = |text: Option<&str>, least: u64| {
            let Some(text) = text else { return Ok(None) };
            let number: i64 = text.parse().map_err(|_| unparsable())?;
            u64::try_from(number).ok().filter(|number| *number >= least).map(Some).ok_or_else(invalid)
        };

        let since_time = query.first("sinceTime").filter(|text| !text.is_empty()).map(str::parse).transpose();
        let since = match (number(query.first("sinceSeconds"), 1)?, since_time.map_err(|_| unparsable())?) {
            (Some(_), Some(_)) => return Err(invalid()),
            (Some(seconds), None) => Some(now.saturating_sub(seconds.saturating_mul(1_000_000_000))),
            (None, time) => time.map(crate::time::nanoseconds),
        };
        // Providers do not keep stdout and stderr apart.
        if query.first("stream").is_some_and(|stream| !matches!(stream, "" | "All")) {
            return Err(Failure::bad_request("this node cannot separate stdout from stderr in logs"));
        }
        let old_tail = query.first("tail").filter(|tail| !matches!(*tail, "" | "all"));
        Ok(Self {
            follow: flag("follow"),
            previous: flag("previous"),
            timestamps: flag("timestamps"),
            tail: number(old_tail.or(query.first("tailLines")), 0)?,
            limit: number(query.first("limitBytes"), 1)?,
            since,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(query: &str) -> Result<Options, u16> {
        Options::parse(&Query::parse(query), 10_000_000_000).map_err(|failure| failure.status.as_u16())
    }

    #[test]
    fn unparsable_is_400_and_out_of_range_is_422() {
        for query in ["tailLines=x", "sinceTime=yesterday", "limitBytes=1.5", "stream=Stderr"] {
            assert_eq!(parse(query), Err(400), "{query}");
        }
        for query in ["tailLines=-1", "limitBytes=0", "sinceSeconds=0", "sinceSeconds=1&sinceTime=2020-01-01T00:00:00Z"]
        {
            assert_eq!(parse(query), Err(422), "{query}");
        }
    }

    #[test]
    fn times_become_absolute() {
        let since = |query| parse(query).unwrap().since;
        assert_eq!(since("sinceSeconds=4"), Some(6_000_000_000));
        assert_eq!(since("sinceSeconds=9223372036854775807"), Some(0));
        assert_eq!(since("sinceTime=1970-01-01T01:00:02%2B01:00"), Some(2_000_000_000));
        assert_eq!(since("sinceTime=1901-01-01T00:00:00Z"), Some(0));
    }
}
