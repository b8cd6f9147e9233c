//! The Azure clouds and their addresses.

pub(super) struct Cloud {
    pub name: &'static str,
    /// As the Azure CLI names it.
    alias: &'static str,
    pub authority: &'static str,
    pub arm: &'static str,
    pub batch_resource: &'static str,
    pub batch_suffix: &'static str,
}

pub(super) static CLOUDS: [Cloud; 3] = [
    Cloud {
        name: "AzurePublicCloud",
        alias: "AzureCloud",
        authority: "https://login.microsoftonline.com",
        arm: "https://management.azure.com",
        batch_resource: "https://batch.core.windows.net/",
        batch_suffix: "batch.azure.com",
    },
    Cloud {
        name: "AzureUSGovernmentCloud",
        alias: "AzureUSGovernment",
        authority: "https://login.microsoftonline.us",
        arm: "https://management.usgovcloudapi.net",
        batch_resource: "https://batch.core.usgovcloudapi.net/",
        batch_suffix: "batch.usgovcloudapi.net",
    },
    Cloud {
        name: "AzureChinaCloud",
        alias: "AzureChina",
        authority: "https://login.chinacloudapi.cn",
        arm: "https://management.chinacloudapi.cn",
        batch_resource: "https://batch.chinacloudapi.cn/",
        batch_suffix: "batch.chinacloudapi.cn",
    },
];

impl Cloud {
    pub fn named(name: &str) -> Option<&'static Self> {
        CLOUDS.iter().find(|cloud| cloud.name.eq_ignore_ascii_case(name) || cloud.alias.eq_ignore_ascii_case(name))
    }

    /// An auth file names no cloud, only its addresses.
    pub fn at(authority: Option<&str>, arm: Option<&str>) -> &'static Self {
        CLOUDS.iter().find(|cloud| authority == Some(cloud.authority) || arm == Some(cloud.arm)).unwrap_or(&CLOUDS[0])
    }
}
