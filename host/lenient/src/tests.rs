use std::convert::Infallible;

use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod};
use serde_json::{Value, json};

use super::*;

/// Sends `body` through [`repair`] in chunks of `size` bytes.
async fn repaired(content_type: &str, body: &[u8], size: usize) -> Bytes {
    let frames = body.chunks(size).map(|chunk| Ok::<_, Infallible>(Frame::data(Bytes::copy_from_slice(chunk))));
    let body = StreamBody::new(futures::stream::iter(frames.collect::<Vec<_>>()));
    let response = Response::builder().header(CONTENT_TYPE, content_type).body(body).unwrap();
    repair(response).into_body().collect().await.unwrap().to_bytes()
}

fn read<T: serde::de::DeserializeOwned>(document: &Value) -> T {
    serde_json::from_slice(&repair_document(document.to_string().into())).unwrap()
}

#[tokio::test]
async fn managed_fields_go_whatever_they_hold_and_however_the_body_is_cut() {
    let deep = format!("{}{{}}{}", r#"{"f:a":"#.repeat(5000), "}".repeat(5000));
    let contents: [&[u8]; 4] = [b"{\"f:\xff\":{}}", br#"{"f:\ud800":{}}"#, br#"{"f:\"]}":{}}"#, deep.as_bytes()];
    let event = |fields: &[u8]| {
        let start = br#"{"metadata":{"managedFields":[{"time":"10000-01-01T22:59:59Z","fieldsV1":"#;
        [start, fields, b"}],\"name\":\"n\"}}\n"].concat()
    };
    let expected = "{\"metadata\":{\"managedFields\":null,\"name\":\"n\"}}\n".repeat(contents.len());
    for size in [1, 7, usize::MAX] {
        assert_eq!(repaired("application/json", &contents.map(event).concat(), size).await, expected);
    }
}

#[tokio::test]
async fn a_log_and_a_document_that_was_cut_off_pass_unchanged() {
    let line = br#"{"managedFields":[],"startTime":"9999-12-31T23:59:59Z"}"#;
    assert_eq!(repaired("text/plain", line, 5).await, line[..]);
    assert_eq!(repaired("application/json", &line[..18], 5).await, line[..18]);
}

#[test]
fn a_time_of_any_year_is_read_as_the_nearest_that_fits() {
    for (stored, nearest) in [
        ("9999-12-31T23:59:59Z", "9999-12-30T00:00:00Z"),
        ("10000-01-01T22:59:59Z", "9999-12-30T00:00:00Z"),
        ("292277026596-12-04T15:30:07Z", "9999-12-30T00:00:00Z"),
        ("-0001-12-31T23:00:00Z", "0001-01-01T00:00:00Z"),
        ("9999-01-01T00:00:00Z", "9999-01-01T00:00:00Z"),
        ("0000-01-01T00:00:00Z", "0000-01-01T00:00:00Z"),
    ] {
        let pod = |time: &str| {
            let state = json!({"running": {"startedAt": time}});
            let status = json!({"startTime": time, "containerStatuses": [{"state": state}]});
            json!({"metadata": {"deletionTimestamp": time}, "status": status})
        };
        assert_eq!(read::<Pod>(&pod(stored)), serde_json::from_value(pod(nearest)).unwrap(), "{stored}");
        let node = |time: &str| json!({"spec": {"taints": [{"timeAdded": time}]}});
        assert_eq!(read::<Node>(&node(stored)), serde_json::from_value(node(nearest)).unwrap(), "{stored}");
    }
}

#[test]
fn a_users_own_text_is_never_changed() {
    let text = json!({
        "endTime": "9999-12-31T23:59:59Z",
        "managedFields": "[]",
        "manifest": r#"{"managedFields":[{}]}"#,
    });
    let labels = json!({"builtAt": "20261227-120000Z"});
    let map = json!({"metadata": {"annotations": text, "labels": labels}, "data": text});
    assert_eq!(read::<ConfigMap>(&map), serde_json::from_value(map).unwrap());
    let pod = json!({"spec": {"containers": [{"env": [{"name": "END", "value": "9999-12-31T23:59:59Z"}]}]}});
    assert_eq!(read::<Pod>(&pod), serde_json::from_value(pod).unwrap());
}
