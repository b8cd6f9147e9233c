//! A pod's life as pure logic: no I/O and no clock.

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Allowances { pub host_path: bool, pub host_namespaces: bool, pub privileged: bool }
