//! What a request asks for, and the permission that it takes.

use http::Method;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct PodPath<'a> {
    pub(crate) namespace: &'a str,
    pub(crate) name: &'a str,
    pub(crate) uid: Option<&'a str>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Route<'a> {
    Health,
    Pods,
    RunningPods,
    Summary,
    Metrics,
    ResourceMetrics,
    Logs(PodPath<'a>, &'a str),
    Exec(PodPath<'a>, &'a str),
    Attach(PodPath<'a>, &'a str),
    PortForward(PodPath<'a>),
    Unknown,
}

impl<'a> Route<'a> {
    /// Kubernetes' names need no escapes, so a segment that has one matches no pod.
    pub(crate) fn parse(path: &'a str) -> Self {
        let pod = |namespace, name, uid| PodPath { namespace, name, uid };
        match *path.trim_matches('/').splitn(6, '/').collect::<Vec<_>>() {
            ["healthz"] | ["healthz", "ping"] => Self::Health,
            ["pods"] => Self::Pods,
            ["runningpods"] => Self::RunningPods,
            ["stats", "summary"] => Self::Summary,
            ["metrics"] => Self::Metrics,
            ["metrics", "resource" | "cadvisor"] => Self::ResourceMetrics,
            ["containerLogs", ns, name, container] => Self::Logs(pod(ns, name, None), container),
            ["exec", ns, name, container] => Self::Exec(pod(ns, name, None), container),
            ["exec", ns, name, uid, container] => Self::Exec(pod(ns, name, Some(uid)), container),
            ["attach", ns, name, container] => Self::Attach(pod(ns, name, None), container),
            ["attach", ns, name, uid, container] => Self::Attach(pod(ns, name, Some(uid)), container),
            ["portForward", ns, name] => Self::PortForward(pod(ns, name, None)),
            ["portForward", ns, name, uid] => Self::PortForward(pod(ns, name, Some(uid))),
            _ => Self::Unknown,
        }
    }

    fn is_stream(self) -> bool {
        matches!(self, Self::Exec(..) | Self::Attach(..) | Self::PortForward(_))
    }

    pub(crate) fn takes(self, method: &Method) -> bool {
        method == Method::GET || (method == Method::POST && self.is_stream())
    }

    /// A WebSocket opens with GET, but being allowed to read a node must not be enough to run commands on it.
    pub(crate) fn verb(self) -> &'static str {
        if self.is_stream() { "create" } else { "get" }
    }

    /// Any one of these subresources of the Node will do.
    pub(crate) fn subresources(self) -> &'static [&'static str] {
        match self {
            Self::Health => &["healthz", "proxy"],
            Self::Pods | Self::RunningPods => &["pods", "proxy"],
            Self::Summary => &["stats"],
            Self::Metrics | Self::ResourceMetrics => &["metrics"],
            _ => &["proxy"],
        }
    }
}

pub(crate) struct Query(Vec<(String, String)>);

impl Query {
    pub(crate) fn parse(text: &str) -> Self {
        Self(url::form_urlencoded::parse(text.as_bytes()).into_owned().collect())
    }

    pub(crate) fn all(&self, name: &'static str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub(crate) fn first(&self, name: &'static str) -> Option<&str> {
        self.all(name).next()
    }
}
