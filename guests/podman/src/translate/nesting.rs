//! Which of a container's mounts lie inside others.

use davit_sdk::Mount;

use super::layout;

pub struct Nested<'a> {
    pub inner: &'a Mount,
    /// The nearest mount above it.
    pub outer: &'a Mount,
    /// From `outer` to `inner`, starting with a slash.
    pub path: String,
}

pub fn nested(mounts: &[Mount]) -> Vec<Nested<'_>> {
    let places: Vec<_> = mounts.iter().map(|mount| (clean(&mount.path), mount)).collect();
    let found = places.iter().filter_map(|&(ref place, inner)| {
        let above = places.iter().filter_map(|(other, outer)| Some((layout::below(other, place)?, *outer)));
        let (path, outer) = above.filter(|(path, _)| !path.is_empty()).min_by_key(|(path, _)| path.len())?;
        Some(Nested { inner, outer, path: path.into() })
    });
    found.collect()
}

/// The absolute path with no empty, `.` or `..` part.
pub fn clean(path: &str) -> String {
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    format!("/{}", parts.join("/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_belongs_to_the_nearest_one_above_it() {
        let paths = ["/a/b/c/d", "a/", "/a//b", "/a/b-2", "/ab", "/a/../../x/y"];
        let mounts = paths.map(|path| Mount { path: path.into(), ..Mount::default() });
        let found: Vec<_> = nested(&mounts).iter().map(|it| format!("{} {}", it.outer.path, it.path)).collect();
        assert_eq!(found, ["/a//b /c/d", "a/ /b", "a/ /b-2"]);
    }
}
