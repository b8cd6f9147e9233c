//! These only build requests. The end-to-end tests send them, to a fake.

use serde_json::json;

use super::*;

fn account(settings: &[(&'static str, &str)], cluster: serde_json::Value, auth: serde_json::Value) -> Account {
    Account(vec![
        settings.iter().map(|(name, value)| (*name, value.to_string())).collect(),
        account::parse_file("azure.json", &cluster.to_string(), CLUSTER_FILE).unwrap(),
        account::parse_file("auth.json", &auth.to_string(), AUTH_FILE).unwrap(),
    ])
}

fn principal() -> serde_json::Value {
    json!({"TenantID": " t ", "clientId": "c", "clientSecret": "s", "subscriptionId": "sub"})
}

fn field(request: &TokenRequest, name: &str) -> Option<String> {
    request.fields.iter().find(|(key, _)| *key == name).map(|(_, value)| value.clone())
}

#[test]
fn each_cloud_has_its_own_addresses() {
    for (cloud, authority, arm, batch, suffix) in [
        ("", "microsoftonline.com", "azure.com", "core.windows.net", "azure.com"),
        (
            "azureusgovernmentcloud",
            "microsoftonline.us",
            "usgovcloudapi.net",
            "core.usgovcloudapi.net",
            "usgovcloudapi.net",
        ),
        ("AzureChinaCloud", "chinacloudapi.cn", "chinacloudapi.cn", "chinacloudapi.cn", "chinacloudapi.cn"),
    ] {
        let mut by_address = principal();
        by_address["resourceManagerEndpointUrl"] = format!("https://management.{arm}/").into();
        for account in [account(&[], json!({"cloud": cloud}), principal()), account(&[], json!({}), by_address)] {
            let [to_arm, to_batch] =
                [Service::Arm, Service::Batch].map(|service| token_request(&account, service).unwrap());
            assert_eq!(to_arm.url, format!("https://login.{authority}/t/oauth2/v2.0/token"));
            assert_eq!(field(&to_arm, "scope").unwrap(), format!("https://management.{arm}/.default"));
            assert_eq!(field(&to_batch, "scope").unwrap(), format!("https://batch.{batch}//.default"));
            assert_eq!(facts(&account, Service::Batch).unwrap()[0].1, format!("batch.{suffix}"));
        }
    }
    let unknown = token_request(&account(&[("cloud", "Mars")], json!({}), principal()), Service::Arm);
    assert!(unknown.err().unwrap().message.contains("AzureChinaCloud"));
}

#[test]
fn settings_win_over_the_cluster_file_and_that_over_the_auth_file() {
    let cluster = json!({"aadClientId": "cluster-c", "aadClientSecret": "cluster-s", "tenantId": ""});
    let found = token_request(&account(&[("client-id", "given")], cluster, principal()), Service::Arm).unwrap();
    assert_eq!([field(&found, "client_id").unwrap(), field(&found, "client_secret").unwrap()], ["given", "cluster-s"]);
    assert!(found.url.contains("/t/"));
}

#[test]
fn managed_identity_is_used_only_when_asked_for() {
    let marked = || json!({"aadClientId": "msi", "aadClientSecret": "msi", "userAssignedIdentityID": "u"});
    let managed =
        |settings, cluster| token_request(&account(settings, cluster, json!({})), Service::Arm).map(|s| s.managed).ok();
    assert_eq!(managed(&[("client-id", "c"), ("tenant-id", "t")], json!({})), None);
    assert_eq!(managed(&[("managed-identity", "false")], marked()), None);
    assert_eq!(managed(&[("managed-identity", "true")], json!({})), Some(true));
    assert_eq!(managed(&[("identity-client-id", "u")], json!({})), Some(true));
    assert_eq!(managed(&[], marked()), Some(true));
    assert_eq!(
        managed(&[("client-id", "c"), ("tenant-id", "t"), ("federated-token-file", "f")], marked()),
        Some(false)
    );
}

#[test]
fn neither_facts_nor_errors_hold_the_secret() {
    let mut auth = principal();
    auth["clientSecret"] = "hush".into();
    assert!(!format!("{:?}", facts(&account(&[], json!({}), auth), Service::Arm).unwrap()).contains("hush"));
    for text in ["\"hush\"", "{\"clientSecret\": hush}"] {
        let message = account::parse_file("auth.json", text, AUTH_FILE).err().unwrap().message;
        assert!(message.starts_with("auth.json is not a JSON object") && !message.contains("hush"), "{message}");
    }
}
