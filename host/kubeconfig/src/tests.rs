//! How files are read. `tests/e2e/test_sign_in.py` compares whole sign-ins with kubectl's.

use std::fs;
use std::sync::Arc;

use tempfile::TempDir;

use crate::{Config, Source, follow};

fn kubeconfig(cluster: &str, user: &str) -> String {
    format!(
        "current-context: c\ncontexts: [{{name: c, context: {{cluster: c, user: u}}}}]\n\
         clusters: [{{name: c, cluster: {{{cluster}}}}}]\nusers: [{{name: u, user: {{{user}}}}}]\n"
    )
}

/// The folder also holds a file `token`.
fn load(text: &str) -> (TempDir, anyhow::Result<Arc<Config>>) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("config"), text).unwrap();
    fs::write(folder.path().join("token"), "from-file\r\n").unwrap();
    let config = follow(Source::File(folder.path().join("config")), None).current();
    (folder, config)
}

async fn headers(server: &str, user: &str) -> Vec<String> {
    let (_folder, config) = load(&kubeconfig(&format!("server: '{server}'"), user));
    let headers = config.unwrap().credential().await.unwrap().headers;
    headers.iter().map(|(name, value)| format!("{name}: {}", value.to_str().unwrap())).collect()
}

#[tokio::test]
async fn credentials_take_precedence_as_they_do_in_kubectl() {
    for (user, expected) in [
        (r#"token: "inline\n""#, "Bearer inline"),
        ("token: inline, tokenFile: token", "Bearer from-file"),
        ("token: inline, tokenFile: missing", "Bearer inline"),
        ("token: inline, exec: {command: 'false'}", "Bearer inline"),
        ("username: ann, password: null, token: ''", "Basic YW5uOg=="),
        ("auth-provider: {name: oidc, config: {id-token: opaque}}", "Bearer opaque"),
        ("auth-provider: {name: gcp, config: {id-token: opaque}}", "Bearer opaque"),
    ] {
        assert_eq!(headers("https://api.example", user).await, [format!("authorization: {expected}")], "{user}");
    }
}

#[tokio::test]
async fn no_credential_is_sent_in_the_clear() {
    for server in ["http://api.example", "api.example:8080"] {
        assert_eq!(headers(server, "token: secret, as: ann").await, ["impersonate-user: ann"]);
    }
}

#[test]
fn errors_name_the_file_and_the_cause_and_quote_no_secret() {
    let with_user = |user| kubeconfig("server: 'https://api.example'", user);
    let with_cluster = |more| kubeconfig(&format!("server: 'https://api.example', {more}"), "");
    for (text, cause) in [
        (String::new(), "no current-context"),
        ("current-context: gone".into(), "no context gone"),
        ("users: [{user: {token: hush}".into(), "not a valid kubeconfig"),
        ("users: hush".into(), "not a valid kubeconfig"),
        (kubeconfig("", ""), "no server"),
        (kubeconfig("server: 'https://me:hush@api.example'", ""), "may not name a user"),
        (with_user(r#"token: "hush\nhush""#), "several lines"),
        (with_user("tokenFile: missing"), "missing: No such file"),
        (with_user("client-certificate-data: hush!"), "not base64"),
        (with_user("client-certificate: token"), "no client-key"),
        (with_user("as-groups: [admins]"), "no `as`"),
        (with_user("auth-provider: {name: azure}"), "use an exec plug-in"),
        (with_cluster("proxy-url: 'ftp://me:hush@proxy'"), "http, https or socks5"),
        (with_cluster("certificate-authority: token"), "no PEM certificate"),
        (with_cluster("certificate-authority: token, insecure-skip-tls-verify: true"), "keep one"),
    ] {
        let (folder, config) = load(&text);
        let message = format!("{:#}", config.err().unwrap());
        assert!(message.contains(cause) && !message.contains("hush"), "{message}");
        assert!(message.contains(folder.path().join("config").to_str().unwrap()), "{message}");
    }
}

#[test]
fn an_endless_or_deeply_nested_file_gives_a_short_error() {
    let nested = "[".repeat(100_000);
    let aliases: String = (1..=12).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9))).collect();
    for text in [
        format!("users: {nested}"),
        format!(r#"{{"clusters": [{{"cluster": {{"extensions": [{{"extension": {nested}"#),
        format!("a0: &a0 [x]\n{aliases}clusters: [{{cluster: {{extensions: [{{extension: *a12}}]}}}}]"),
        format!("current-context: {}", "x".repeat(100_000)),
        "\0".repeat(17 << 20),
    ] {
        let message = format!("{:#}", load(&text).1.err().unwrap());
        assert!(message.len() < 500, "{message:.1000}");
    }
}

#[tokio::test]
async fn no_damage_to_a_kubeconfig_panics_or_shows_its_token() {
    let cluster = "server: 'https://api.example/a', proxy-url: 'socks5://u:p@proxy:1', tls-server-name: n";
    let whole = kubeconfig(cluster, r#"token: "hush-hush", as: ann, as-groups: [g], as-user-extra: {k: [v]}"#);
    let mut outcomes = (0, 0);
    for position in 0..whole.len() {
        for damage in ["", "\n", r"\n", r"\0", "é", "[", "*", "&", ":", "%", "'"] {
            let (_folder, config) = load(&format!("{}{damage}{}", &whole[..position], &whole[position + 1..]));
            match config {
                Ok(config) => {
                    config.credential().await.unwrap();
                    outcomes.0 += 1;
                }
                Err(error) => {
                    assert!(!format!("{error:#}").contains("hush"), "{error:#}");
                    outcomes.1 += 1;
                }
            }
        }
    }
    assert!(outcomes.0 > 0 && outcomes.1 > 0, "{outcomes:?}");
}

#[tokio::test]
async fn a_plug_in_runs_once_for_many_requests_and_again_after_a_rejection() {
    let script = r#"echo >>"$0"; echo "{status: {token: run-$(wc -l <"$0")}}""#;
    let runs = tempfile::NamedTempFile::new().unwrap();
    let user =
        format!("exec: {{command: sh, interactiveMode: Never, args: [-c, '{script}', '{}']}}", runs.path().display());
    let (_folder, config) = load(&kubeconfig("server: 'https://api.example'", &user));
    let config = config.unwrap();

    let credentials = futures::future::try_join_all((0..10).map(|_| config.credential())).await.unwrap();
    assert!(credentials.iter().all(|credential| credential.headers["authorization"] == "Bearer run-1"));

    config.reject(&credentials[0]).await;
    while config.credential().await.unwrap() == credentials[0] {
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
    config.reject(&credentials[0]).await;
    assert_eq!(config.credential().await.unwrap().headers["authorization"], "Bearer run-2");
}
