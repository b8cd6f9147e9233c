//! A group's next Node, as a Kubernetes `v1.Node` in protobuf.

use std::collections::BTreeMap;

use davit_model::NodeTemplate;
use prost::Message;

#[derive(Message)]
struct Node {
    #[prost(message, required, tag = "1")]
    metadata: Metadata,
    #[prost(message, required, tag = "2")]
    spec: Spec,
    #[prost(message, required, tag = "3")]
    status: Status,
}

#[derive(Message)]
struct Metadata {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(btree_map = "string, string", tag = "11")]
    labels: BTreeMap<String, String>,
}

#[derive(Message)]
struct Spec {
    #[prost(message, repeated, tag = "5")]
    taints: Vec<Taint>,
}

#[derive(Message)]
struct Taint {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, tag = "2")]
    value: String,
    #[prost(string, tag = "3")]
    effect: String,
}

#[derive(Message)]
struct Status {
    #[prost(btree_map = "string, message", tag = "1")]
    capacity: BTreeMap<String, Quantity>,
    #[prost(btree_map = "string, message", tag = "2")]
    allocatable: BTreeMap<String, Quantity>,
    #[prost(message, repeated, tag = "4")]
    conditions: Vec<Condition>,
}

#[derive(PartialEq, Message)]
struct Quantity {
    #[prost(string, tag = "1")]
    text: String,
}

#[derive(Message)]
struct Condition {
    #[prost(string, tag = "1")]
    kind: String,
    #[prost(string, tag = "2")]
    status: String,
}

fn quantities(amounts: Vec<(String, u64)>) -> BTreeMap<String, Quantity> {
    let quantity = |(name, amount): (String, u64)| {
        let text = match name.as_str() {
            "cpu" if amount % 1000 == 0 => (amount / 1000).to_string(),
            "cpu" => format!("{amount}m"),
            _ => amount.to_string(),
        };
        (name, Quantity { text })
    };
    amounts.into_iter().map(quantity).collect()
}

pub(crate) fn encode(group: &str, template: NodeTemplate) -> Vec<u8> {
    let group = group.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let name = format!("template-{group:.54}").trim_end_matches('-').to_owned();
    let mut labels = BTreeMap::from_iter(template.labels);
    labels.entry("kubernetes.io/hostname".into()).or_insert_with(|| name.clone());
    let taints =
        template.taints.into_iter().map(|taint| Taint { key: taint.key, value: taint.value, effect: taint.effect });
    let status = Status {
        capacity: quantities(template.capacity),
        allocatable: quantities(template.allocatable),
        conditions: vec![Condition { kind: "Ready".into(), status: "True".into() }],
    };
    Node { metadata: Metadata { name, labels }, spec: Spec { taints: taints.collect() }, status }.encode_to_vec()
}
