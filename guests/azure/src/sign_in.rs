//! The settings from which the host signs in. No secret among them reaches the guest.

use davit_sdk::{Setting, WantedCredential};

/// `cluster-file` is visible to the guest, which must know whether a file can supply what the settings lack.
pub fn settings() -> Vec<Setting> {
    let kept = [
        Setting::path("auth-file", "SDK auth file, from `az ad sp create-for-rbac --sdk-auth`")
            .env(["AZURE_AUTH_LOCATION"]),
        Setting::text("tenant-id", "Microsoft Entra tenant").env(["AZURE_TENANT_ID"]),
        Setting::text("subscription-id", "Subscription").env(["AZURE_SUBSCRIPTION_ID"]),
        Setting::text("client-id", "Application or identity to sign in as").env(["AZURE_CLIENT_ID"]),
        Setting::text("client-secret", "The service principal's secret").env(["AZURE_CLIENT_SECRET"]),
        Setting::path("federated-token-file", "Token for workload identity").env(["AZURE_FEDERATED_TOKEN_FILE"]),
        Setting::boolean("managed-identity", "Sign in as the machine's managed identity"),
        Setting::text("identity-client-id", "Sign in as this user-assigned managed identity")
            .env(["VIRTUALNODE_USER_IDENTITY_CLIENTID"]),
        Setting::text("metadata-url", "Where managed identity tokens come from, if not the VM's metadata service")
            .env(["AZURE_POD_IDENTITY_AUTHORITY_HOST"]),
        Setting::text("cloud", "AzurePublicCloud (the default), AzureUSGovernmentCloud or AzureChinaCloud")
            .env(["AZURE_ENVIRONMENT"]),
        Setting::text("authority-host", "Sign-in URL, if not the cloud's").env(["AZURE_AUTHORITY_HOST"]),
    ];
    let cluster_file = Setting::path("cluster-file", "The cluster's azure.json; wins over auth-file").env([
        "AKS_CREDENTIAL_LOCATION",
        "ACS_CREDENTIAL_LOCATION",
        "AZURE_CREDENTIALS_LOCATION",
    ]);
    kept.into_iter().map(Setting::host_only).chain([cluster_file]).collect()
}

/// `service` is `arm` or `batch`, and chooses the tokens' audience.
pub fn credential(service: &str) -> WantedCredential {
    let bare = WantedCredential::new("azure").value("service", service);
    settings().iter().fold(bare, |credential, setting| credential.setting(&setting.name, &setting.name))
}
