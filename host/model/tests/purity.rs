//! The life cycle is plain logic, and stays so only while nothing below it brings in a runtime.

use std::process::Command;

#[test]
fn the_life_cycle_links_neither_tokio_nor_wasmtime() {
    let tree = Command::new(env!("CARGO"))
        .args(["tree", "--locked", "--offline", "--package=davit-lifecycle", "--edges=normal", "--prefix=none"])
        // Where a developer has Cargo unify features across the workspace, it would list every member.
        .env("CARGO_RESOLVER_FEATURE_UNIFICATION", "selected")
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()
        .unwrap();
    assert!(tree.status.success(), "{}", String::from_utf8_lossy(&tree.stderr));

    let tree = String::from_utf8_lossy(&tree.stdout);
    assert!(tree.lines().any(|line| line.starts_with("davit-model ")), "{tree}");
    let runtimes: Vec<_> =
        tree.lines().filter(|line| line.starts_with("tokio") || line.starts_with("wasmtime")).collect();
    assert!(runtimes.is_empty(), "davit-lifecycle depends on {runtimes:?}");
}
