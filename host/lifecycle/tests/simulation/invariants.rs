//! What must never happen, and the guards that prevent it.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Broken {
    RanTwice,
    Orphan,
    StoppedHealthy,
    TerminalPhaseChanged,
    /// A workload with another node's marks was changed.
    ChangedForeign,
    /// A pod did not end as its containers did, or never settled.
    LostWork,
    InvalidStatus,
    /// The provider was called about a pod that the node forbids.
    ServedForbidden,
    /// A workload was made with an address that a later owner would not know of.
    AddressNotStored,
}

/// Something that can be taken away, to show that its loss is noticed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Guard {
    Intent,
    Sweep,
    FreshPodList,
    VersionCheck,
    Marks,
    Fence,
    /// Without it, the same address counts as proof that the owner has ended.
    ProcessId,
}
