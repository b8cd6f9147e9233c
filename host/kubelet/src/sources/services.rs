//! The cluster's Services: their addresses, and the environment variables that they give pods.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Service;
use kube::runtime::watcher::Event;
use kube::{Api, Client, ResourceExt};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::watching;

const FIRST_LIST_WITHIN: Duration = Duration::from_secs(5);

type Variables = Vec<(String, String)>;
/// By namespace and name.
type Index = BTreeMap<(String, String), Entry>;

#[derive(Default)]
pub(crate) struct Entry {
    /// None for a headless Service.
    cluster_ip: Option<String>,
    variables: Variables,
}

pub(crate) struct Services {
    client: Client,
    watch: OnceLock<(watch::Receiver<Option<Index>>, AbortOnDropHandle<()>)>,
}

impl Services {
    pub fn new(client: Client) -> Self {
        Self { client, watch: OnceLock::new() }
    }

    pub fn start(&self) -> watch::Receiver<Option<Index>> {
        let started = self.watch.get_or_init(|| {
            let (sender, index) = watch::channel(None);
            (index, AbortOnDropHandle::new(tokio::spawn(follow(self.client.clone(), sender))))
        });
        started.0.clone()
    }

    /// Those of `default/kubernetes` and, with `links`, of the namespace's own Services.
    pub async fn variables(&self, namespace: &str, links: bool) -> Result<Variables, String> {
        let found = self.read(|index| {
            let from_namespace = index.range((namespace.to_owned(), String::new())..);
            let own = from_namespace.take_while(|(key, _)| links && key.0 == namespace).map(|(_, entry)| entry);
            let entries = index.get(&("default".into(), "kubernetes".into())).into_iter().chain(own);
            entries.flat_map(|entry| entry.variables.iter().cloned()).collect()
        });
        found.await.map_err(|why| format!("{why}, cannot construct envvars"))
    }

    pub async fn cluster_ip(&self, namespace: &str, name: &str) -> Result<Option<String>, String> {
        self.read(|index| index.get(&(namespace.into(), name.into()))?.cluster_ip.clone()).await
    }

    async fn read<T>(&self, look: impl FnOnce(&Index) -> T) -> Result<T, String> {
        let mut index = self.start();
        let listed = tokio::time::timeout(FIRST_LIST_WITHIN, index.wait_for(Option::is_some)).await;
        let found = listed.ok().and_then(Result::ok).and_then(|index| index.as_ref().map(look));
        found.ok_or_else(|| "services have not yet been read at least once".into())
    }
}

async fn follow(client: Client, index: watch::Sender<Option<Index>>) {
    let mut events = watching::watch(Api::<Service>::all(client), "");
    let mut listed = Index::new();
    let key = |service: &Service| (service.namespace().unwrap_or_default(), service.name_any());
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => listed.clear(),
            Ok(Event::InitApply(service)) => {
                listed.insert(key(&service), entry(&service));
            }
            Ok(Event::InitDone) => {
                index.send_replace(Some(std::mem::take(&mut listed)));
            }
            Ok(Event::Apply(service)) => index.send_modify(|index| {
                index.get_or_insert_default().insert(key(&service), entry(&service));
            }),
            Ok(Event::Delete(service)) => index.send_modify(|index| {
                index.get_or_insert_default().remove(&key(&service));
            }),
            Err(error) => tracing::debug!("watching Services: {error}"),
        }
    }
}

fn entry(service: &Service) -> Entry {
    let Some(spec) = &service.spec else { return Entry::default() };
    let Some(ip) = spec.cluster_ip.as_deref().filter(|ip| !ip.is_empty() && *ip != "None") else {
        return Entry::default();
    };
    let env_name = |name: &str| name.to_uppercase().replace('-', "_");
    let (name, host) =
        (env_name(&service.name_any()), if ip.contains(':') { format!("[{ip}]") } else { ip.to_owned() });
    let mut variables = vec![(format!("{name}_SERVICE_HOST"), ip.to_owned())];
    for (index, port) in spec.ports.iter().flatten().enumerate() {
        let (number, protocol) = (port.port.to_string(), port.protocol.as_deref().unwrap_or("TCP"));
        let url = format!("{}://{host}:{number}", protocol.to_lowercase());
        if index == 0 {
            variables.extend([(format!("{name}_SERVICE_PORT"), number.clone()), (format!("{name}_PORT"), url.clone())]);
        }
        variables.extend(
            port.name.as_deref().map(|port| (format!("{name}_SERVICE_PORT_{}", env_name(port)), number.clone())),
        );
        let link = format!("{name}_PORT_{number}_{protocol}");
        variables.extend([
            (format!("{link}_PROTO"), protocol.to_lowercase()),
            (format!("{link}_PORT"), number),
            (format!("{link}_ADDR"), ip.to_owned()),
            (link, url),
        ]);
    }
    Entry { cluster_ip: Some(ip.to_owned()), variables }
}
