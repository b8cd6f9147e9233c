//! Between Kubernetes' times and the provider interface's nanoseconds.

use davit_model::Timestamp;

pub(crate) fn now() -> Timestamp {
    nanoseconds(jiff::Timestamp::now())
}

pub(crate) fn nanoseconds(time: jiff::Timestamp) -> Timestamp {
    time.as_nanosecond().max(0).try_into().unwrap_or(Timestamp::MAX)
}

pub(crate) fn calendar(time: Timestamp) -> jiff::Timestamp {
    jiff::Timestamp::from_nanosecond(time.into()).unwrap_or_default()
}
