"""No Rust files import each other in a circle."""

from rust_imports import ROOT, circles, crate_roots, describe_circles, imports


def test_no_files_of_the_repository_import_each_other():
    roots = crate_roots()
    assert {ROOT / "host/cli/src/main.rs", ROOT / "guests/sdk/src/lib.rs"} <= set(roots)
    assert [line for root in roots for line in describe_circles(root)] == []


def test_a_circle_is_seen_through_re_exports_but_not_in_comments_or_tests(tmp_path):
    sources = {
        "lib.rs": "mod a; mod b; mod c; mod d; pub use a::A; pub use self::b::{inner::B as Renamed};",
        "a.rs": "use crate::{c, Renamed}; pub struct A(Renamed, c::C);",
        "b/mod.rs": "pub mod inner;",
        "b/inner.rs": "pub struct B; fn f() { super::super::d::g() }",
        "c.rs": '// crate::A\npub struct C; const T: &str = "crate::A"; #[cfg(test)] mod tests { use crate::A; }',
        "d.rs": "use crate::A; pub fn g() {}",
    }
    (tmp_path / "b").mkdir()
    for name, text in sources.items():
        (tmp_path / name).write_text(text)
    assert circles(imports(tmp_path / "lib.rs")) == [[tmp_path / name for name in ("a.rs", "b/inner.rs", "d.rs")]]
